"""Database URLs as people write them: libpq's forms, and SQLAlchemy's.

libpq does the parsing. This module first takes out the user and the password, because libpq can mistake part of a
password for a host, and would then print it. For the same reason, no error here quotes any part of a URL.
"""

import re
from contextlib import suppress
from typing import Final
from urllib.parse import parse_qs, quote, unquote, urlencode

import sqlalchemy as sa

from ledger.errors import Unreadable

_ADVICE: Final = "must be postgresql://USER@HOST/NAME or sqlite:///PATH"
_ESCAPING: Final = f"{_ADVICE}; in a password, write @ as %40, / as %2F, ? as %3F and & as %26"

_SCHEME: Final = re.compile(r"postgres(?:ql)?(?:\+\w+)?://")
_HOST: Final = r"(?:\[[^\]/?@]+\]|[^\[\]:,/?@&=]*)(?::[0-9]*)?"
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
    """A PostgreSQL URL that is safe to print: it leaves out the password and the options."""
    hosts, ports = (str(url.query.get(name, "")).split(",") for name in ("host", "port"))
    places = ",".join(
        (f"[{host}]" if ":" in host else host.replace("/", "%2F")) + (port and f":{port}")
        for host, port in zip(hosts, ports, strict=True)
    )
    user = f"{url.username}{':***' if url.password else ''}@" if url.username else ""
    return f"postgresql://{user}{places}/{url.database or ''}"


def _postgres_url(rest: str) -> sa.URL:
    """The hosts and their ports end up as two comma-separated options, which is how libpq takes them."""
    match = _WITHOUT_CREDENTIALS.fullmatch(rest) or _WITH_CREDENTIALS.fullmatch(rest)
    parts = {"user": "", "password": ""} | (match.groupdict("") if match else {})
    if not match or "password=" in parts["name"] or ("@" in parts["name"] and parts["password"]):
        raise _bad_url(_ESCAPING)
    query = parse_qs(parts["query"], keep_blank_values=True)
    options = _read_with_libpq(re.sub("%(?![0-9a-fA-F]{2})| ", lambda stray: quote(stray[0]), parts["hosts"]))
    if listed := query.pop("host", None):  # SQLAlchemy writes several hosts as `host=a:1&host=b:2`
        hosts = (quote(host, "[]:" if re.fullmatch(_HOST, host) else "") for host in ",".join(listed).split(","))
        found = _read_with_libpq(",".join(hosts))
        ports = [each["port"] for each in (found, options) if each.get("port", "").strip(",")]
        options = {"host": found.get("host", ""), "port": ports[0] if ports else ""}
    # In reverse order `ssl=true` comes after `sslmode`, so it wins.
    options |= _read_with_libpq("?" + urlencode(sorted(query.items(), reverse=True), doseq=True, quote_via=quote))
    if not options.get("connect_timeout", "0").isdecimal():
        raise _bad_url("must give connect_timeout in whole seconds")
    user, password, database = (
        options.pop(option, None) or unquote(parts[part]) or None
        for option, part in (("user", "user"), ("password", "password"), ("dbname", "name"))
    )
    host_count, ports = options.get("host", "").count(",") + 1, options.get("port", "").split(",")
    ports *= host_count if len(ports) == 1 else 1
    if len(ports) != host_count or not all(re.fullmatch("[0-9]{0,5}", n) and int(n or 0) < 65536 for n in ports):
        raise _bad_url(f"{_ADVICE}, with one port number for all its hosts or one for each")
    options["port"] = ",".join(ports)
    options = {name: value for name, value in options.items() if value or name not in ("host", "port")}
    return sa.URL.create("postgresql+psycopg", user, password, database=database, query=options)


def _read_with_libpq(rest: str) -> dict[str, str]:
    import psycopg  # slow to import, and SQLite needs none of it

    try:
        found = psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}")
    except (psycopg.ProgrammingError, UnicodeError):  # libpq's message would quote the URL
        raise _bad_url("has a host or an option that libpq does not accept; in a password, write & as %26") from None
    return {name: str(value) for name, value in found.items()}


def _bad_url(why: str) -> Unreadable:
    return Unreadable("BAD_DATABASE_URL", "--database-url", why)
