"""Database URLs as people write them: libpq's forms, and SQLAlchemy's.

A URL whose password could be taken for a host or a name is refused, and no refusal quotes any part of a URL.
"""

import re
from contextlib import suppress
from typing import Final
from urllib.parse import parse_qs, unquote

import sqlalchemy as sa

from ledger.errors import Unreadable

_ADVICE: Final = "must be postgresql://USER@HOST/NAME or sqlite:///PATH"
_ESCAPING: Final = f"{_ADVICE}; in a password, write @ as %40, / as %2F, ? as %3F and & as %26"

_SCHEME: Final = re.compile(r"postgres(?:ql)?(?:\+\w+)?://")
_HOST: Final = r"(?:\[([^\]/?@]+)\]|([^\[\]:,/?@&=]*))(?::([0-9]*))?"
_PLACE: Final = rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<name>[^?]*)(?=\?|\Z))?(?:\?(?P<query>.*))?"
# As in libpq, an @ before the first / ends the credentials. So does a later one, unless it is among the options.
_WITHOUT_CREDENTIALS: Final = re.compile(rf"(?![^/]*@|[^?]*@){_PLACE}")
_WITH_CREDENTIALS: Final = re.compile(rf"(?P<user>[^:/?]*)(?::(?P<password>[^@]*))?@{_PLACE}")


def parse_url(url: str) -> sa.URL:
    if scheme := _SCHEME.match(url):
        return _postgres_url(url[scheme.end() :])
    with suppress(sa.exc.ArgumentError, ValueError):
        parsed = sa.make_url(url)
        is_remote = parsed.host or parsed.port or parsed.username or parsed.password
        if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:") and not is_remote:
            return parsed.set(drivername="sqlite")
    raise _bad_url(_ADVICE)


def describe_url(url: sa.URL) -> str:
    """A PostgreSQL URL for messages: where it leads, without its password or its options."""
    hosts, ports = (str(url.query.get(name, "")).split(",") for name in ("host", "port"))
    places = ",".join(
        (f"[{host}]" if ":" in host else host.replace("/", "%2F")) + (port and f":{port}")
        for host, port in zip(hosts, ports, strict=True)
    )
    user = f"{url.username}{':***' if url.password else ''}@" if url.username else ""
    return f"postgresql://{user}{places}/{url.database or ''}"


def _postgres_url(rest: str) -> sa.URL:
    """The hosts and their ports end up as two lists among the options, which is how libpq takes them."""
    match = _WITHOUT_CREDENTIALS.fullmatch(rest) or _WITH_CREDENTIALS.fullmatch(rest)
    if match is None:
        raise _bad_url(_ESCAPING)
    parts = {name: text for name, text in match.groupdict().items() if text}
    name = parts.get("name", "")
    if "password=" in name or ("@" in name and "password" in parts):
        raise _bad_url(_ESCAPING)
    given = parse_qs(parts.get("query", ""), keep_blank_values=True)
    places = _places(parts.get("hosts", ""), given.pop("host", []), given.pop("port", []))
    options = {option: values[-1] for option, values in given.items()}
    if options.get("ssl") == "true":  # JDBC's spelling, which libpq takes too
        options["sslmode"] = "require"
        del options["ssl"]
    _require_known(options)
    user, password, database = (
        options.pop(option, None) or unquote(parts.get(part, "")) or None
        for option, part in (("user", "user"), ("password", "password"), ("dbname", "name"))
    )
    return sa.URL.create("postgresql+psycopg", user, password, database=database, query=options | places)


def _places(before_path: str, host_options: list[str], port_options: list[str]) -> dict[str, str]:
    """Options win over what stands before the path. SQLAlchemy's form is `host=a:1&host=b:2`."""
    hosts, ports = _split_ports(before_path.split(","))
    hosts = [unquote(host) for host in hosts]
    if host_options:
        hosts, own_ports = _split_ports(",".join(host_options).split(","))
        ports = own_ports if any(own_ports) or not any(ports) else ports
    if port_options:
        ports = port_options[-1].split(",")
    if len(ports) == 1:
        ports *= len(hosts)
    if len(ports) != len(hosts) or not all(
        re.fullmatch("[0-9]{0,5}", port) and int(port or 0) < 65536 for port in ports
    ):
        raise _bad_url(f"{_ADVICE}, with one port number for all its hosts or one for each")
    places = {"host": ",".join(hosts), "port": ",".join(ports)}
    return {option: listed for option, listed in places.items() if listed}


def _split_ports(places: list[str]) -> tuple[list[str], list[str]]:
    hosts, ports = [], []
    for place in places:
        match = re.fullmatch(_HOST, place)  # a folder or a bare IPv6 address does not match
        hosts.append(match[1] or match[2] if match else place)
        ports.append(match[3] or "" if match else "")
    return hosts, ports


def _require_known(options: dict[str, str]) -> None:
    from psycopg.pq import Conninfo  # slow to load, and SQLite needs none of it

    if not options.keys() <= {option.keyword.decode() for option in Conninfo.get_defaults()}:
        raise _bad_url("has an option that libpq does not know; in a password, write & as %26")
    if not options.get("connect_timeout", "0").isdecimal():
        raise _bad_url("must give connect_timeout in whole seconds")


def _bad_url(why: str) -> Unreadable:
    return Unreadable("BAD_DATABASE_URL", "--database-url", why)
