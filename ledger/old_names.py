"""The module names of release 1.0, so that programs written against it keep importing.

An old name gives the very same object as the new one. Nothing in this project may use one.
"""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Final


def _moved(old_package: str, new_package: str, modules: str) -> dict[str, list[str]]:
    return {f"{old_package}.{module}": [f"{new_package}.{module}"] for module in modules.split()}


# Each old module, and where its names are now: whole modules, or `old_name=module:new_name`. A package has none.
OLD_MODULES: Final[dict[str, list[str]]] = {
    **_moved("api", "api.worker", "service writer group_reader"),
    **_moved("api", "cli", "local"),
    **_moved("api", "kiledger.client", "client connection ingestion trust"),
    **_moved("api", "kiledger.watch", "monitor server_audit"),
    **_moved("api", "projections", "wire"),
    **_moved("api.runner", "kiledger.runner", "command job process proved spool worker"),
    **_moved("ledger", "ledger.tlog", "checkpoint export merkle publishing receipt tiles"),
    **_moved("ledger.files", "kiledger.readers", "catalogue documents json_values marks page reader"),
    **_moved("ledger.files", "kiledger.readers", "yaml_blocks yaml_documents"),
    **_moved("ledger.harness", "kiledger.harness", "arithmetic formats hardware kernelbench reading results"),
    **_moved("ledger.harness", "kiledger.harness", "samples sources traces"),
    **_moved("projections", "projections.verify", "checking event_index replay"),
    **_moved("projections.store", "projections.node", "loading rebuild setup"),
    **_moved("projections.store", "projections.queries", "browsing cohorts dossiers histories"),
    "api.intake": ["api.worker.bodies", "api.worker.batches", "api.worker.addresses"],
    "api.pages.commands": ["api.pages.forms"],
    "api.runner": [],
    "ledger.events.authority": [
        "ledger.events.roles",
        "REQUIRED_ROLE=projections.rules.v1:V1.roles",
        "required_role=projections.rules.v1:V1.required_role",
    ],
    "ledger.events.leaf": ["ledger.tlog.leaf", "ledger.events.entries"],
    "ledger.files.found": ["kiledger.readers.found", "Found=kiledger.readers.found:FoundManifest"],
    "ledger.harness": [],
    "projections.audit": [
        "projections.verify.audit",
        "projections.verify.summary",
        "export_lines=ledger.files.source:export_lines",
    ],
    "projections.dossier": [
        "projections.verify.cover",
        "projections.verify.dossier_format",
        "projections.verify.dossier",
    ],
    "projections.kept": [
        "Kept=projections.verify.earlier:EarlierProof",
        "read_kept=projections.verify.earlier:read_earlier",
        "read_proof=projections.verify.files:read_proof",
    ],
    "projections.rules.listing": ["projections.queries.indexer"],
    "projections.store.memory": ["Memory=projections.queries.rank_cache:RankCache"],
    "projections.store.node": [
        "projections.node.folder",
        "projections.node.node",
        "Home=projections.node.folder:DataFolder",
    ],
    "projections.store.reading": ["projections.queries.reader", "Reading=projections.queries.reader:LedgerReader"],
    "projections.store.runs": ["projections.queries.runs", "projections.queries.search"],
    "projections.store.records": ["projections.queries.lookups"],
}


def spec_for(name: str) -> ModuleSpec | None:
    if name not in OLD_MODULES:
        return None
    return ModuleSpec(name, _OldModuleLoader(), is_package=not OLD_MODULES[name])


class _OldModuleLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        places = OLD_MODULES[module.__name__]
        if len(places) == 1 and "=" not in places[0]:
            sys.modules[module.__name__] = import_module(places[0])  # which is what the import then gives
            return
        for place in places:
            old_name, _, new_name = place.rpartition("=")
            found = resolve_name(new_name)
            members = {old_name: found} if old_name else vars(found)
            vars(module).update({name: value for name, value in members.items() if not name.startswith("_")})
