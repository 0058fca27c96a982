"""A real server for a test, started as quickly as the test allows."""

from testbed import serving
from testbed.forked import ForkedServer


def Server(data, database_url=None, *flags, **options):
    """A fork will not do where the test changes how Python itself starts."""
    needs_new_python = "launcher" in options or "PYTHONPATH" in (options.get("environment") or {})
    return (serving.Server if needs_new_python else ForkedServer)(data, database_url, *flags, **options)
