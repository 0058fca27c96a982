"""Which events a run's dossier must hold. The server and `audit --against` gather the candidates, and ask here."""

from collections.abc import Collection, Mapping

from ledger.events.predicates import COMMUNITY_TYPES
from ledger.manifests.manifest import RUN_KINDS
from projections.state import State


def dossier_indexes(
    state: State,
    *,
    of_run: Mapping[int, str],
    of_keys: Collection[int],
    approvals: Collection[int],
    named: Collection[str],
    evidence_only: bool,
    at: int,
) -> list[int]:
    """`of_run` has the type of each event that touched the run, and `named` the digests that the run names.

    `of_keys` are the events that gave a granted key a row, event 0 among them. `state` is at `at` or later.
    """
    own = (index for index, kind in of_run.items() if not (evidence_only and kind in COMMUNITY_TYPES))
    # Naming another run gives nothing, and its ingestion could not be checked without its own dependencies.
    manifests = [row for digest in named if (row := state.manifests[digest]) and row.kind not in RUN_KINDS]
    corrections = (row for manifest in manifests for row in state.corrections[manifest.digest])
    others = (row.log_index for row in (*manifests, *corrections, *state.charters))
    return sorted(index for index in {*own, *of_keys, *approvals, *others} if index < at)
