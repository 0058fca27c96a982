"""Running a command in a process that dies at a chosen step, where a step is anything that may reach a disk."""

import errno
import itertools
import os
import signal
import sys

from api import server
from cli.main import main
from ledger.store.sql import Session
from testbed.forked import FORKS

_SURVIVED = 77


def dies_at(step, how, *arguments):
    """False if the command has fewer steps. `how` is a signal's name, or "ENOSPC" for a failure."""
    process = FORKS.Process(target=_run, args=(step, how, [str(each) for each in arguments]))
    process.start()
    try:
        process.join(120)
        assert process.exitcode in (_SURVIVED, {"SIGKILL": -9, "SIGTERM": 143, "ENOSPC": 2}[how])
        return process.exitcode != _SURVIVED
    finally:
        process.kill()


def _run(fatal_step, how, arguments):
    steps = itertools.count()

    def step():
        if next(steps) == fatal_step:
            if how == "ENOSPC":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            signal.raise_signal(signal.Signals[how])

    def stepped(function):
        def call(*given, **named):
            step()
            return function(*given, **named)

        return call

    def commit(session, text, run_sql=Session.run_sql):
        if text == "COMMIT":
            stepped(run_sql)(session, text)
            step()  # stored, but the command does not know
        else:
            run_sql(session, text)

    for name in ("fsync", "fdopen", "rename", "rmdir"):
        setattr(os, name, stepped(getattr(os, name)))
    Session.run_sql = commit
    server.serve = lambda *_, **__: None  # by then the ledger is set up
    sys.argv = ["kiledger", *arguments]
    try:
        main()
    except SystemExit as ended:
        sys.exit(ended.code or _SURVIVED)
