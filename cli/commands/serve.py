"""`kiledger serve`, which checks the settings, prepares the data folder and starts the server."""

from ipaddress import ip_network
from pathlib import Path
from typing import Final

import click

from api import server
from api.logs import configure_logging, log
from api.public_url import parse_public_url
from api.settings import Settings
from cli import output
from cli.demo import audit_demo, fill_demo
from cli.options import SECONDS_OR_NONE, artifacts_option, data_folder, data_option, database_option, setting
from kiledger.arguments import load_auditors, load_witnesses
from kiledger.client.trust import state_folder
from ledger.errors import Unreadable
from ledger.store.artifacts import ArtifactStore
from ledger.store.quotas import RateLimits
from projections.node.node import Node
from projections.node.rebuild import migrate
from projections.node.setup import initialise_if_needed

DEFAULT_ORIGIN: Final = "localhost/kiledger"


@click.command()
@data_option
@database_option
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one.")
@setting("--workers", type=click.IntRange(1), default=1, show_default=True, envvar="KILEDGER_WORKERS")
@click.option("--demo", is_flag=True, help="Fill a new ledger with four real runs and a fictional one.")
@click.option("--read-only", is_flag=True, help="Refuse new events. This needs no log key and works on a replica.")
@setting(
    "--trusted-proxy",
    "proxies",
    multiple=True,
    metavar="CIDR",
    envvar="KILEDGER_TRUSTED_PROXIES",
    help="Trust X-Forwarded-For in requests from this network.",
)
@setting(
    "--public-url",
    metavar="URL",
    envvar="KILEDGER_PUBLIC_URL",
    help="The address that readers use. If it has a path, the proxy must remove that from requests.",
)
@setting(
    "--rate-limits", type=click.Choice(["on", "off"], case_sensitive=False), default="on", envvar="KILEDGER_RATE_LIMITS"
)
@setting(
    "--read-budget",
    type=click.FloatRange(0.001, 10),
    default=5,
    metavar="SECONDS",
    envvar="KILEDGER_READ_BUDGET",
    help="The longest that one read may take, up to 10.  [default: 5]",
)
@setting(
    "--seal-every",
    type=SECONDS_OR_NONE,
    default=60,
    metavar="SECONDS",
    envvar="KILEDGER_SEAL_EVERY",
    help="The shortest time between two seals, which sign all runs' results.  [default: 60]",
)
@setting(
    "--auditor",
    "auditors",
    multiple=True,
    metavar="VKEY",
    envvar="KILEDGER_AUDITORS",
    help="Accept and serve this auditor's signatures on seals. Repeatable.",
)
@setting(
    "--witnesses",
    metavar="FILE",
    envvar="KILEDGER_WITNESSES",
    help="Ask this C2SP tlog-policy's witnesses to cosign. DIR keeps the policy, for every later writer.",
)
@artifacts_option
def serve(
    data: Path | None,
    database_url: str | None,
    host: str,
    port: int,
    workers: int,
    demo: bool,
    read_only: bool,
    proxies: tuple[str, ...],
    public_url: str | None,
    rate_limits: str,
    read_budget: float,
    seal_every: float,
    auditors: tuple[str, ...],
    witnesses: str | None,
    artifacts: str | None,
) -> None:
    """Serve a ledger. If DIR is empty, create one there, named localhost/kiledger. Serving needs no admin.key."""
    try:
        trusted = tuple(ip_network(each, strict=False) for given in proxies for each in given.split(",") if each)
    except ValueError as cause:
        raise click.BadParameter(str(cause), param_hint="--trusted-proxy") from None
    public_url = parse_public_url(public_url) if public_url else None
    auditor_keys = load_auditors(auditors, argument="--auditor")
    home = data_folder(data or (state_folder() / "demo" if demo else None), database_url, needs_folder=not read_only)
    policy = load_witnesses(witnesses) if witnesses else None if read_only else home.witness_policy()
    if policy and not read_only and not policy.is_met_by([name for name, each in policy.witnesses.items() if each.url]):
        why = "has too few witnesses with a URL to meet its quorum; add their URLs"
        raise Unreadable("BAD_WITNESS_POLICY", witnesses or str(home.witness_policy_file), why)
    if artifacts:
        ArtifactStore(artifacts)  # a wrong address fails here, once
    address, port = server.claim_port(host, port)
    if not read_only:
        initialise_if_needed(home, DEFAULT_ORIGIN)
    if demo and not read_only:
        with home.database() as database:
            migrate(database)
    with Node(home, read_only=read_only) as node:  # a bad set-up fails here, once, and not in every worker
        if policy and not read_only:
            home.keep_witness_policy(policy)
        demo_runs = fill_demo(node) if demo else []
        auditor_keys += [audit_demo(node)] if demo and not read_only else []
    url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
    output.say(f"Log key: {node.log_key}")
    for auditor in auditor_keys:
        output.say(f"Auditor: {auditor}")
    for digest, title in demo_runs:
        output.say(f"  kiledger show {output.short(digest)[:8]}   {title}")
    configure_logging()

    def announce() -> None:
        output.say(f"Serving {node.origin} at {url}{' (read-only)' * read_only}")
        if public_url:
            output.say(f"Readers reach it at {public_url}")
        log.info("serving", origin=node.origin, url=url, workers=workers, read_only=read_only)

    rates = RateLimits() if rate_limits == "on" else None
    settings = Settings(
        home,
        read_only,
        rates,
        trusted,
        read_budget_s=read_budget,
        seal_every_s=seal_every,
        auditors=tuple(auditor_keys),
        witnesses=policy,
        artifacts=artifacts,
        public_url=public_url,
    )
    server.serve(settings, address=address, port=port, workers=workers, on_listening=announce)
