"""One address cannot take a worker's turns or its memory from the others."""

import asyncio
import threading
from contextlib import closing

import pytest

from api.app import create_app
from api.settings import Settings
from api.worker import outbox, readers
from api.worker.visits import Visit, current_visit, while_visitor_waits
from ledger.errors import Unavailable
from ledger.limits import MIB
from projections.node.folder import DataFolder

SETTINGS = Settings(DataFolder(None), buffered_bytes=3 * MIB)


def scope_of(address, method="GET"):
    return {"client": (address, 1), "headers": [], "method": method}


async def visit(lane, address, work):
    current_visit.set(Visit(scope_of(address), None))
    return await lane.run(work)


def test_addresses_take_turns():
    async def scenario():
        with closing(readers.Lane("searches", SETTINGS, threads=1, per_address=1)) as lane:
            await asyncio.gather(*(visit(lane, each, lambda each=each: served.append(each)) for each in "aaaab"))

    served = []
    asyncio.run(scenario())
    assert "".join(served) == "abaaa"


def test_a_read_that_gets_no_turn_is_refused_and_never_run(monkeypatch):
    async def scenario():
        with closing(readers.Lane("searches", SETTINGS, threads=1, per_address=1)) as lane:
            first = asyncio.create_task(visit(lane, "a", lambda: done.wait(5)))
            await asyncio.sleep(0)
            with pytest.raises(Unavailable, match=r"too many searches.*OVERLOADED"):
                await visit(lane, "b", lambda: served.append("refused"))
            done.set()
            await first
            await visit(lane, "b", lambda: served.append("later"))

    served, done = [], threading.Event()
    monkeypatch.setattr(readers, "_WAIT_FOR_TURN_S", 0.05)
    asyncio.run(scenario())
    assert served == ["later"]


def test_a_read_before_a_posts_body_leaves_the_body_alone():
    async def scenario():
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": b"kept"})
        current_visit.set(Visit(scope_of("a", "POST"), messages.get))
        async with while_visitor_waits():
            await asyncio.sleep(0.1)
        return messages.get_nowait()["body"]

    assert asyncio.run(scenario()) == b"kept"


async def never_read(_):
    await asyncio.Event().wait()


def test_a_full_outbox_gives_up_the_oldest_answers_of_the_address_that_holds_most():
    async def scenario():
        box, sending = outbox.Outbox(SETTINGS), []
        for address in "abbbb":
            sending.append(asyncio.create_task(box.deliver(bytes(MIB), scope_of(address), never_read)))
            await asyncio.sleep(0.01)
        return [task.done() for task in sending]

    assert asyncio.run(scenario()) == [False, True, True, False, False]


def test_a_stalled_answer_is_given_up_and_a_slow_one_is_not(monkeypatch):
    async def read_slowly(message):
        await asyncio.sleep(0.01)
        received.append(message)

    async def scenario():
        box = outbox.Outbox(SETTINGS)
        await asyncio.wait_for(box.deliver(body, scope_of("a"), never_read), 5)
        await box.deliver(body, scope_of("a"), read_slowly)

    received, body = [], bytes(range(256)) * (4 * MIB // 256) + b"end"
    monkeypatch.setattr(outbox, "STALL_S", 0.4)
    asyncio.run(scenario())
    assert b"".join(message["body"] for message in received) == body
    assert [message["more_body"] for message in received] == [True] * (len(received) - 1) + [False]


def test_a_large_page_goes_through_the_outbox(sqlite_desk, monkeypatch):
    async def scenario():
        app, sizes = create_app(Settings(sqlite_desk.home, log_requests=False, seal_every_s=None)), []

        async def send(message):
            if "body" in message:
                sizes.append(len(message["body"]))
                await never_read(message)

        request = scope_of("a") | {"type": "http", "path": "/v1/events", "query_string": b"", "root_path": ""}
        async with app.app.lifespan():
            await asyncio.wait_for(app(request, asyncio.Queue().get, send), 5)
        return sizes

    run = sqlite_desk.run()
    for _ in range(90):
        sqlite_desk.attest(run, body="x" * 2000)
    monkeypatch.setattr(outbox, "STALL_S", 0.1)
    (taken,) = asyncio.run(scenario())
    assert taken < outbox.STALL_BYTES
