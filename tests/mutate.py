"""`make mutate`: break the safety code one line at a time with mutmut, and print how often the tests notice.

This file is also a pytest plugin, which picks the tests for each mutant. The other settings are in pyproject.toml.
Arguments name the mutants to try, such as `'keys.note.*'`; the argument `survivors` tries only those that survived.
mutmut leaves decorated functions alone, such as `ForkGuard.permit`, so break those by hand.
"""

import json
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

# Each part is tried against its own tests only. Nearly every test signs and hashes, and to run them all is too slow.
TESTS_OF = {
    "keys.": ("tests/keys/", "tests/ledger/test_witnesses.py"),
    "ledger.tlog.": ("tests/ledger/tlog/",),
    "ledger.witnesses.": ("tests/ledger/test_witnesses.py",),
    "ledger.store.": ("tests/ledger/store/",),
    "projections.rules.": ("tests/projections/rules/",),
    "projections.verify.": ("tests/projections/verify/",),
}
# The exit codes that mutmut records. A mutant that hangs is killed by a signal, and counts as noticed.
OUTCOMES = {None: "not run", 0: "survived", 5: "survived", 33: "survived", 1: "killed", 3: "killed"}
OUTCOMES |= dict.fromkeys((-24, -9, 24, 36, 152, 255), "timed out")


def part_of(mutant):
    return next((part for part in TESTS_OF if mutant.startswith(part)), None)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if part := part_of(os.environ.get("MUTANT_UNDER_TEST", "")):
        config.args = [test for test in config.args if test.startswith(TESTS_OF[part])]
        if not config.args:
            pytest.exit("none of this part's tests calls the function", returncode=5)


def delete_checks_too():
    """mutmut changes operators and numbers. This makes it also delete each `raise` and each call made for effect."""
    import libcst
    from mutmut.mutation.mutators import mutation_operators

    def delete(statement):
        if isinstance(statement, libcst.Raise) or isinstance(statement.value, libcst.Call):
            yield libcst.Pass()

    mutation_operators.append((libcst.Raise | libcst.Expr, "deletion", delete))


def outcomes():
    files = Path("mutants").rglob("*.py.meta")
    codes = {name: code for file in files for name, code in json.loads(file.read_text())["exit_code_by_key"].items()}
    return {name: OUTCOMES.get(code, "unclear") for name, code in codes.items()}


def print_score():
    counts = defaultdict(Counter)
    for name, outcome in outcomes().items():
        counts[part_of(name).rstrip(".")][outcome] += 1
    for part, found in [*sorted(counts.items()), ("all", sum(counts.values(), Counter()))]:
        noticed = found["killed"] + found["timed out"]
        print(f"{part:20} {noticed:5} of {found.total():5} noticed  {dict(sorted(found.items()))}")
    print("`mutmut results` lists the survivors, and `mutmut show NAME` shows what one changed.")


def main(names):
    from mutmut.__main__ import cli

    if names == ["survivors"]:
        names = [name for name, outcome in outcomes().items() if outcome == "survived"]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # pytest starts once for each mutant
    delete_checks_too()
    cli(["run", "--max-children", "1", *names], standalone_mode=False)
    print_score()


if __name__ == "__main__":
    main(sys.argv[1:])
