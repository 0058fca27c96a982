"""The settings of one node."""

from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

import msgspec

from keys.note import VerifierKey
from ledger.store.quotas import RateLimits
from ledger.witnesses.policy import WitnessPolicy
from projections.node.folder import DataFolder


class Settings(msgspec.Struct, frozen=True):
    home: DataFolder
    read_only: bool = False
    rates: RateLimits | None = RateLimits()
    # X-Forwarded-For is believed only when it comes from one of these networks.
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...] = ()
    # How long a body may pause, and how long all of it may take.
    body_pause_s: float = 10
    body_timeout_s: float = 120
    # These two limits apply to each worker. Beyond them, clients are told to try again.
    queued_events: int = 4000
    # For each of these: single events, other request bodies, and large answers that wait to be read.
    buffered_bytes: int = 64 * 1024 * 1024
    log_requests: bool = True
    # Where the workers of one server share their metrics.
    metrics_folder: Path | None = None
    # The minimum time between two seals. None turns automatic sealing off.
    seal_every_s: float | None = 60
    # The node stores signatures on seals from these auditors only.
    auditors: tuple[VerifierKey, ...] = ()
    witnesses: WitnessPolicy | None = None
    # A folder or an s3:// address. By default it is `artifacts` in the data folder.
    artifacts: str | None = None
    # Where readers reach this server. By default, each request's Host header says.
    public_url: str | None = None
    # How long one read may take, once it has its turn.
    read_budget_s: float = 5
