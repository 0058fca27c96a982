"""The parts of a worker that need no socket."""

import asyncio
from ipaddress import ip_network

import pytest

from api.worker.bodies import client_address
from api.worker.writer import GROUP_EVENTS, Writer
from ledger.errors import Unavailable
from ledger.events import predicates as p
from ledger.events.statement import open_envelope
from ledger.store.sequencer import Submission
from tests.support.desk import ORIGIN, encoded

NOTE = p.AttestationFiled(kind="reproduced", body="b")


@pytest.mark.parametrize(
    ("peer", "forwarded", "address"),
    [
        ("192.0.2.1", "198.51.100.1", "192.0.2.1"),
        ("10.0.0.1", "203.0.113.9, 198.51.100.1, 10.0.0.2", "198.51.100.1"),
        ("10.0.0.1", "198.51.100.1, nonsense", "10.0.0.1"),
        ("::ffff:10.0.0.1", "2001:db8::1:2", "2001:db8::/64"),
    ],
)
def test_whose_address_counts(peer, forwarded, address):
    scope = {"client": (peer, 1), "headers": [(b"x-forwarded-for", forwarded.encode())]}
    assert client_address(scope, [ip_network("10.0.0.0/8")]) == address


def test_the_queue_is_bounded_and_a_flood_of_notes_does_not_starve_a_rerun(desk):
    run, runner = desk.run(), desk.runner()
    result, start = desk.sign(desk.result(run, desk.request(run, runner)), run, runner), desk.size
    flood = [[Submission(open_envelope(encoded(desk.sign(NOTE, run)), ORIGIN))] for _ in range(3 * GROUP_EVENTS)]

    async def scenario():
        writer = Writer(desk.node.sequencer, capacity=len(flood))
        waiting = [writer.submit(note, granted=False) for note in flood]
        with pytest.raises(Unavailable, match="OVERLOADED"):
            writer.submit(flood[0], granted=False)
        (rerun,) = await writer.submit([Submission(open_envelope(encoded(result), ORIGIN))], granted=True)
        await asyncio.gather(*waiting, writer.close())
        return rerun.receipt.index

    assert asyncio.run(scenario()) == start
    assert desk.size == start + 1 + len(flood)
