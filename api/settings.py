"""How one node is run."""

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
    # Only these may say, in X-Forwarded-For, whom they speak for.
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...] = ()
    # How long a body may pause, and how long all of it may take.
    body_pause_s: float = 10
    body_timeout_s: float = 120
    # Per worker. Beyond these, writers are told to try again.
    queued_events: int = 4000
    buffered_bytes: int = 64 * 1024 * 1024
    log_requests: bool = True
    # Where the workers of one server share their metrics.
    metrics_folder: Path | None = None
    # The least time between two seals. With None the node makes none by itself.
    seal_every_s: float | None = 60
    # Whose signatures on seals are kept.
    auditors: tuple[VerifierKey, ...] = ()
    witnesses: WitnessPolicy | None = None
