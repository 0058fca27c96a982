"""The command that does what a form would have done, for a browser that cannot sign."""

import shlex
from collections.abc import Mapping
from typing import Final

# By verb: each form field, and the flag that takes it.
FLAGS: Final = {
    "attest": {
        "kind": "--kind",
        "body": "--body",
        "observed": "--observed",
        "environmentSummary": "--environment",
        "evidenceUrl": "--evidence-url",
        "author": "--author",
    },
    "report": {"reason": "--reason", "detail": "--detail", "evidenceUrl": "--evidence-url"},
}


def command_for(verb: str, run: str, form: Mapping[str, str], *, url: str, log_key: str) -> str:
    """For a POSIX shell. `--flag=value`, so that a value may start with a dash."""
    given = {flag: form.get(field, "").replace("\r\n", "\n").strip() for field, flag in FLAGS[verb].items()}
    options = {**given, "--url": url, "--log-key": log_key, "--key": "my.key"}
    lines = [f"{flag}={shlex.quote(value)}" for flag, value in options.items() if value]
    return " \\\n  ".join([f"kiledger {verb} {run}", *lines])
