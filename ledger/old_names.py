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

# Where each old module's names are now: in whole modules, or as `old_name=module:new_name`. A package's list is empty.
OLD_MODULES: Final[dict[str, list[str]]] = {
    "api.client": ["kiledger.client.client"],
    "api.connection": ["kiledger.client.connection"],
    "api.group_reader": ["api.worker.readers"],
    "api.ingestion": ["kiledger.client.ingestion"],
    "api.intake": ["api.worker.bodies", "api.worker.envelopes"],
    "api.local": ["cli.local"],
    "api.monitor": ["kiledger.watch.monitor"],
    "api.pages.commands": ["api.pages.forms"],
    "api.pages.handlers.files": ["api.pages.assets"],
    "api.pages.handlers.parameters": ["api.pages.site"],
    "api.pages.sources": ["api.pages.citation", "projections.citations"],
    "api.runner": [],
    "api.runner.command": ["kiledger.runner.process"],
    "api.runner.job": ["kiledger.runner.job"],
    "api.runner.process": ["kiledger.runner.process"],
    "api.runner.proved": ["kiledger.runner.job"],
    "api.runner.spool": ["kiledger.runner.spool"],
    "api.runner.worker": ["kiledger.runner.worker"],
    "api.server_audit": ["kiledger.watch.live_audit"],
    "api.service": ["api.worker.service"],
    "api.trust": ["kiledger.client.trust"],
    "api.wire": ["projections.wire"],
    "api.writer": ["api.worker.writer"],
    "cli.attesting": ["kiledger.attest"],
    "cli.commands.fetching": ["cli.commands.fetch"],
    "cli.commands.keyring": ["cli.commands.keys"],
    "cli.commands.maintenance": ["cli.commands.maintain"],
    "cli.commands.monitoring": ["cli.commands.mirror"],
    "cli.commands.operating": ["cli.commands.operate"],
    "cli.commands.reading": ["cli.commands.read"],
    "cli.commands.serving": ["cli.commands.serve"],
    "cli.commands.sources": ["cli.commands.harness_files"],
    "cli.commands.verifying": ["cli.commands.verify"],
    "cli.values": ["cli.options"],
    "ledger.checkpoint": ["ledger.tlog.checkpoint"],
    "ledger.events.authority": [
        "ledger.events.predicates",
        "REQUIRED_ROLE=projections.rules.policy:V1.roles",
        "required_role=projections.rules.policy:V1.required_role",
    ],
    "ledger.events.leaf": ["ledger.tlog.leaf", "ledger.events.statement"],
    "ledger.export": ["ledger.tlog.export"],
    "ledger.files.catalogue": ["kiledger.readers.catalogue"],
    "ledger.files.documents": ["kiledger.readers.documents"],
    "ledger.files.found": ["kiledger.readers.found", "Found=kiledger.readers.found:FoundManifest"],
    "ledger.files.json_values": ["kiledger.readers.json_values"],
    "ledger.files.marks": ["kiledger.readers.found"],
    "ledger.files.page": ["kiledger.readers.run_page"],
    "ledger.files.reader": ["kiledger.readers.reader"],
    "ledger.files.yaml_blocks": ["kiledger.readers.documents"],
    "ledger.files.yaml_documents": ["kiledger.readers.yaml_documents"],
    "ledger.harness": [],
    "ledger.harness.arithmetic": ["kiledger.harness.reading"],
    "ledger.harness.formats": ["kiledger.harness.formats"],
    "ledger.harness.hardware": ["kiledger.harness.hardware"],
    "ledger.harness.kernelbench": ["kiledger.harness.kernelbench"],
    "ledger.harness.reading": ["kiledger.harness.reading"],
    "ledger.harness.results": ["kiledger.harness.results"],
    "ledger.harness.samples": ["kiledger.harness.samples"],
    "ledger.harness.sources": ["kiledger.harness.sources"],
    "ledger.harness.traces": ["kiledger.harness.traces"],
    "ledger.merkle": ["ledger.tlog.merkle"],
    "ledger.publishing": ["ledger.tlog.publishing"],
    "ledger.receipt": ["ledger.tlog.receipt"],
    "ledger.tiles": ["ledger.tlog.tiles"],
    "projections.audit": [
        "projections.verify.audit",
        "projections.verify.summary",
        "export_lines=ledger.files.source:export_lines",
    ],
    "projections.checking": ["projections.verify.audit"],
    "projections.dossier": ["projections.verify.dossier_format", "projections.verify.dossier"],
    "projections.event_index": ["projections.verify.replay"],
    "projections.kept": [
        "Kept=projections.verify.against:EarlierProof",
        "read_kept=projections.verify.against:read_earlier",
        "read_proof=projections.verify.files:read_proof",
    ],
    "projections.replay": ["projections.verify.replay"],
    "projections.rules.listing": ["projections.queries.indexer"],
    "projections.state_digest": ["projections.rules.policy"],
    "projections.store.browsing": ["projections.queries.lookups"],
    "projections.store.cohorts": ["projections.queries.cohorts"],
    "projections.store.dossiers": ["projections.queries.dossiers"],
    "projections.store.histories": ["projections.queries.histories"],
    "projections.store.loading": ["projections.node.loading"],
    "projections.store.memory": ["Memory=projections.queries.reader:RankCache"],
    "projections.store.node": [
        "projections.node.folder",
        "projections.node.node",
        "Home=projections.node.folder:DataFolder",
    ],
    "projections.store.reading": ["projections.queries.reader", "Reading=projections.queries.reader:LedgerReader"],
    "projections.store.rebuild": ["projections.node.rebuild"],
    "projections.store.records": ["projections.queries.lookups"],
    "projections.store.runs": ["projections.queries.runs", "projections.queries.search"],
    "projections.store.setup": ["projections.node.setup"],
}


def spec_for(name: str) -> ModuleSpec | None:
    if name not in OLD_MODULES:
        return None
    return ModuleSpec(name, _OldModuleLoader(), is_package=not OLD_MODULES[name])


class _OldModuleLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        places = OLD_MODULES[module.__name__]
        if len(places) == 1 and "=" not in places[0]:
            sys.modules[module.__name__] = import_module(places[0])  # the import returns this entry
            return
        for place in places:
            old_name, _, new_name = place.rpartition("=")
            found = resolve_name(new_name)
            members = {old_name: found} if old_name else vars(found)
            vars(module).update({name: value for name, value in members.items() if not name.startswith("_")})
