"""Which ServingRuns may be compared, and in what order. No rule reads this: such a comparison is not a rank."""

from collections.abc import Sequence

import msgspec

from ledger.canonical import digest_of, plain_number
from ledger.durations import NS_PER_UNIT, show_quantity, to_ns
from ledger.manifests.comparison import Primary
from ledger.manifests.serving import ServingRun, ServingWorkload


class ServingTerms(msgspec.Struct, frozen=True):
    """What a run's own manifest puts into its cohort's key. The rest comes from the model and workload named here."""

    model: str
    workload: str
    harness: str
    topology: str
    quality_policy: str
    metric_set: str


def serving_terms(run: ServingRun) -> ServingTerms:
    place = run.topology
    topology = (
        place.accelerator_vendor or "unknown",
        place.accelerator_model,
        f"{place.accelerators_per_node}x{place.node_count}",
        place.interconnect or "unspecified",
    )
    return ServingTerms(
        run.model_digest,
        run.workload_digest,
        harness="/".join((run.harness.name, run.harness.version, run.placement or "unspecified")),
        topology="/".join(topology),
        quality_policy=run.quality_policy,
        metric_set=",".join(sorted({f"{each.metric}·{each.statistic}" for each in run.measurements})),
    )


def load_pattern(workload: ServingWorkload) -> str:
    return f"{'streaming' if workload.streaming else 'non_streaming'}/{workload.load_generation}"


def serving_cohort_key(terms: ServingTerms, *, tokenizer: str | None, load: str) -> str:
    """KernelIndex's own name for the cohort. `load` is the workload's `load_pattern`."""
    return digest_of(
        {
            "modelDigest": terms.model,
            "tokenizer": tokenizer,
            "workloadDigest": terms.workload,
            "protocolKey": f"{terms.harness}/{load}",
            "topologyKey": terms.topology,
            "qualityPolicy": terms.quality_policy,
            "metricSetKey": terms.metric_set,
        }
    )


def is_rate(unit: str) -> bool:
    """Whether the unit counts something each second, as `tokens_s` and `requests_per_second` do."""
    return unit.endswith(("_s", "_sec", "_second")) or unit in ("tps", "qps", "rps")


def show_per_accelerator(value: float, unit: str, accelerators: int) -> str | None:
    """One accelerator's share of a throughput. Other figures, such as a latency, cannot be shared out."""
    if not is_rate(unit):
        return None
    share = value / accelerators
    return show_quantity(plain_number(round(share, 1) if abs(share) >= 100 else float(f"{share:.4g}")), unit)


def measured_as(measurements: Sequence[Primary], wanted: Primary) -> Primary:
    """A run's figure for its cohort's metric. The key fixes neither the order of measurements nor their units."""
    fitting = [each for each in measurements if (each.metric, each.statistic) == (wanted.metric, wanted.statistic)]
    found = next((each for each in fitting if each.unit == wanted.unit), fitting[0])
    if found.unit == wanted.unit or not {found.unit, wanted.unit} <= NS_PER_UNIT.keys():
        return found
    try:
        value = float(to_ns(found.value, found.unit) / NS_PER_UNIT[wanted.unit])
    except OverflowError:
        return found
    return msgspec.structs.replace(wanted, value=plain_number(value))


def best_first(figure: Primary, unit: str) -> tuple[bool, str, float]:
    """The sort key in a cohort that is measured in `unit`. A figure in another unit cannot be compared, and is last."""
    return figure.unit != unit, figure.unit, figure.value if figure.unit in NS_PER_UNIT else -figure.value
