"""Manifests, events, the Merkle log and the store that keeps it."""

import sys
from importlib.machinery import ModuleSpec


class _OldNameFinder:
    """Python asks it last, so the table of old names is loaded only for a module that does not exist."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if not name.startswith(("api.", "ledger.", "projections.")):
            return None
        from ledger.old_names import spec_for

        return spec_for(name)


sys.meta_path.append(_OldNameFinder())
