"""The work that every `kiledger` process would repeat. The fork server does it once, by importing this module."""

import gc
import pkgutil
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import cli.commands
from projections.node.folder import DataFolder
from projections.node.setup import initialise
from testbed.apps import build_idle_app, reuse_apps

gc.disable()
for command in pkgutil.iter_modules(cli.commands.__path__, "cli.commands."):
    import_module(command.name)
for name in ("testbed.forked", "testbed.faults", "testbed.ledgers", "testbed.postgres", "httpcore", "uvloop"):
    import_module(name)

reuse_apps()
build_idle_app()
# Alembic and SQLAlchemy load much of themselves at first use.
with TemporaryDirectory() as folder:
    initialise(DataFolder(Path(folder)), "preload.example")

# A garbage collection in a fork would otherwise walk, and so copy, all of this memory.
gc.freeze()
gc.enable()
