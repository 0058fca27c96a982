"""The module names of release 1.0 still import, give the very same objects, and are not used in this project."""

import ast
import json
import subprocess
import sys
from importlib import import_module
from pkgutil import resolve_name

import pytest

from ledger.old_names import OLD_MODULES
from tests.support.shared import ROOT

RELEASE = ROOT / "tests" / "frozen" / "1.0.0"
# These check that programs written for 1.0 still work, so they must use its names.
MAY_USE_OLD_NAMES = (
    "tests/kiledger/test_public_api.py",
    "ledger/old_names.py",
    "tests/ledger/test_old_names.py",
    "tests/frozen/",
)
FOLDERS = "keys migrations ledger projections kiledger api cli examples benchmarks testbed tests"

# A fork has imported nothing of ours, and costs less than a new interpreter.
FIRST_IMPORTS = """
import os, sys, traceback
for statement in sys.argv[1:]:
    if os.fork() == 0:
        try:
            exec(statement)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    print(statement, "failed" if os.wait()[1] else "worked", flush=True)
"""


def has_file(module):
    path = ROOT.joinpath(*module.split("."))
    return path.with_suffix(".py").exists() or (path / "__init__.py").exists()


def assert_work_as_first_imports(statements):
    done = subprocess.run([sys.executable, "-c", FIRST_IMPORTS, *statements], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"{statement} worked" for statement in statements], done.stderr


def test_an_old_name_gives_the_very_same_object():
    assert len(OLD_MODULES) > 50
    for name, places in OLD_MODULES.items():
        old = import_module(name)
        package, _, last = name.rpartition(".")
        assert getattr(import_module(package), last) is old is sys.modules[name], name
        for place in places:
            old_name, _, new_name = place.rpartition("=")
            new = resolve_name(new_name)
            if old_name:
                # Python makes a bound method, or the value of a property, anew at each look.
                same = getattr(old, old_name) is new or (":V1." in place and getattr(old, old_name) == new)
                assert same, (name, place)
            elif len(places) == 1:
                assert old is new and new.__name__ == new.__spec__.name == place, name
            else:
                public = [member for member in vars(new) if not member.startswith("_")]
                assert public and [each for each in public if getattr(old, each) is not getattr(new, each)] == [], name


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("api.client:LedgerClient", "kiledger.client.client:LedgerClient"),
        ("ledger.events.leaf:Leaf", "ledger.tlog.leaf:Leaf"),
        ("ledger.files.found:Found", "kiledger.readers.found:FoundManifest"),
        ("projections.kept:Kept", "projections.verify.against:EarlierProof"),
        ("projections.store.node:Home", "projections.node.folder:DataFolder"),
    ],
)
def test_the_table_leads_to_the_right_place(old, new):
    assert resolve_name(old) is resolve_name(new)


def test_each_top_level_package_finds_an_old_name_in_a_fresh_process():
    assert_work_as_first_imports(["import ledger.merkle", "from projections import replay", "from api import wire"])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["import {0}.{2}", "from {0} import {2}"])
def test_every_old_name_works_as_a_programs_first_import(form):
    assert_work_as_first_imports([form.format(*name.rpartition(".")) for name in OLD_MODULES])


def test_every_module_of_release_1_0_is_in_its_place_or_in_the_table():
    modules, promised = (json.loads((RELEASE / f"{name}.json").read_text()) for name in ("modules", "python"))
    assert set(modules) > set(promised)
    assert [name for name in modules if not has_file(name)] == sorted(OLD_MODULES)


def test_a_module_that_never_was_is_still_not_found():
    for name in ("ledger.nothing", "api.runner.nothing", "ledger.harness.nothing"):
        with pytest.raises(ModuleNotFoundError, match=name):
            import_module(name)


def old_names_in(source):
    """Imports are looked for in strings too, since tests hand scripts to other processes."""
    named = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            named |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            named |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            named |= {node.value.partition(":")[0]}
            try:
                named |= old_names_in(node.value) if "import " in node.value else set()
            except (SyntaxError, ValueError):
                continue
    return named & OLD_MODULES.keys()


@pytest.mark.parametrize(
    "source",
    ["import ledger.merkle", "from ledger import merkle", "from ledger.merkle import x", "run('import ledger.merkle')"],
)
def test_the_search_finds_an_old_name(source):
    assert old_names_in(source) == {"ledger.merkle"}


def test_nothing_of_ours_uses_an_old_name():
    files = {
        file.relative_to(ROOT).as_posix(): file for name in FOLDERS.split() for file in (ROOT / name).rglob("*.py")
    }
    assert len(files) > 200
    used = {
        name: old_names_in(file.read_bytes()) for name, file in files.items() if not name.startswith(MAY_USE_OLD_NAMES)
    }
    assert {name: found for name, found in used.items() if found} == {}
