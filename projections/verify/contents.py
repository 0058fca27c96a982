"""Which events a run's dossier must hold. The server and `audit --against` gather the candidates, and ask here."""

from collections.abc import Collection, Mapping

from ledger.events.predicates import COMMUNITY_TYPES
from ledger.manifests.manifest import RUN_KINDS
from projections.rows import ManifestRow


def dossier_indexes(
    *, of_run: Mapping[int, str], of_keys: Collection[int], named: Collection[ManifestRow], evidence_only: bool, at: int
) -> list[int]:
    """`of_run` has the type of each event that touched the run, and `named` the manifests that the run names.

    `of_keys` are the events that gave a granted key a row, event 0 among them.
    """
    own = (index for index, kind in of_run.items() if not (evidence_only and kind in COMMUNITY_TYPES))
    # Naming another run gives nothing, and its ingestion could not be checked without its own dependencies.
    manifests = (row.log_index for row in named if row.kind not in RUN_KINDS)
    return sorted(index for index in {*own, *of_keys, *manifests} if index < at)
