"""Manifests, events, the Merkle log and the store that keeps it."""

import sys
from importlib.machinery import ModuleSpec

_HAS_OLD_NAMES = True


class _OldNameFinder:
    """Python asks this finder last, so the table of old names is loaded only for a module that does not exist."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        # Our packages are recognised by this attribute, because a user's project may have its own `api` package.
        if not hasattr(sys.modules.get(name.partition(".")[0]), "_HAS_OLD_NAMES"):
            return None
        from ledger.old_names import spec_for

        return spec_for(name)


sys.meta_path.append(_OldNameFinder())
