"""Whom a request counts against."""

from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any


def client_address(scope: Any, proxies: Sequence[IPv4Network | IPv6Network]) -> str:
    """The nearest address that is not a trusted proxy's. IPv6 counts by /64, which one host often has whole."""
    peer = (scope.get("client") or ("unknown",))[0]
    if not proxies and ":" not in peer:
        return str(peer)
    forwarded = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
    found = "unknown"
    for hop in [peer, *reversed(forwarded.decode("latin-1").split(","))]:
        try:
            address = ip_address(hop.strip())
        except ValueError:
            break
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        found = str(IPv6Network((int(address), 64), strict=False) if address.version == 6 else address)
        if not any(address in network for network in proxies):
            break
    return found
