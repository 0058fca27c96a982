"""Turns a run's manifests into the labelled facts that its page lists."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

from api.pages import formats
from api.pages.citation import headline_figures
from api.pages.topics import TITLE_SEPARATOR, ingested_title, topic_of
from ledger.durations import show_quantity
from ledger.manifests.manifest import WORKLOAD_KINDS, Manifest
from projections.citations import KERNELBENCH, SOL_EXECBENCH, authors_of, credit_for, describe_axes
from projections.queries import lookups
from projections.queries.reader import LedgerReader
from projections.views import RunView

_SHOWN_WITH_RUN: Final = frozenset({"protocol", "environment"})
_KERNELBENCH_TITLE: Final = ("workload", "implementation", "host")
_FROM_RUN: Final = "according to the run's own manifest"
_GEOMETRIC: Final = "over a suite, this source's mean is geometric"
# A run may name any digest, so a manifest is used only if its kind fits its role.
_KINDS: Final = {
    "implementation": ("ImplementationRevision",),
    "workload": (*WORKLOAD_KINDS, "ServingWorkload"),
    "protocol": ("BenchmarkProtocol",),
    "environment": ("ExecutionEnvironment",),
    "model": ("ModelRevision",),
    "configuration": ("ServingConfiguration",),
}


class Fact(NamedTuple):
    label: str
    text: str
    url: str | None = None
    remark: str | None = None


class RunFacts:
    """Each section is a list of facts. A manifest that the ledger lacks gives none, and is named in `missing`."""

    def __init__(self, reader: LedgerReader, run: RunView) -> None:
        self._run, self._title = run, ingested_title(reader, run)
        self.topic: Final = topic_of(reader, run)
        self.manifest: Final = lookups.manifest(reader, run.digest)
        named = run.identity.digests
        kinds = {status.digest: status.kind for status in lookups.manifest_statuses(reader, list(named.values()))}
        self.held: Final[dict[str, Manifest]] = {
            role: lookups.manifest(reader, digest)
            for role, digest in named.items()
            if kinds.get(digest) in _KINDS[role]
        }
        self.missing: Final = [role for role in _KINDS if role in named and role not in self.held]
        self._spec = self.manifest.document["spec"]
        self._native = self._spec.get("sourceNative", {})
        self._metrics = self._native.get("metrics", {})
        self._serving = self.manifest.kind == "ServingRun"

    @property
    def canonical(self) -> dict[str, Any]:
        shown = {role: held.document for role, held in self.held.items() if role in _SHOWN_WITH_RUN}
        return {"run": self.manifest.document, **shown}

    @property
    def figures(self) -> list[str]:
        return headline_figures(self._metrics)

    @property
    def identity(self) -> list[Fact]:
        if self._serving:
            model = self._spec_of("model").get("model")
            return [*_given(Fact("model", model or "")), *self._workload_summary()]
        return [*self._implementation(), *self._workload_summary()]

    @property
    def origin(self) -> list[Fact]:
        source = self._run.source
        slug = source.slug if source else self._native.get("source")
        external_id = (source and source.external_id) or self._native.get("externalId") or ""
        if slug == SOL_EXECBENCH and external_id.isdecimal():
            external_id = f"submission/{external_id}"
        credit = credit_for(slug or "")
        return _given(
            Fact("source", credit.name, (source and source.url) or credit.url),
            Fact("external id", external_id),
            Fact("KernelIndex run", (source and source.upstream_id) or ""),
            *flattened(self.manifest.metadata.labels or {}),
        )

    @property
    def correctness(self) -> list[Fact]:
        if self._serving:
            caveats = [Fact("caveat", text) for text in self._spec.get("caveats", ())]
            return [Fact("qualityPolicy", self._spec["qualityPolicy"]), *caveats]
        return list(flattened(self._spec.get("correctness", {})))

    @property
    def workload(self) -> list[Fact]:
        spec = self._spec_of("workload")
        if self._serving:
            wording = "{metric} {statistic} {operator} {value} {unit}"
            limits = [Fact("slo", wording.format(**each)) for each in spec.get("slo", ())]
            return [*flattened({name: value for name, value in spec.items() if name != "slo"}), *limits]
        if "correctness" not in spec:
            comparator = self._spec_of("protocol").get("correctness", {}).get("comparator", "")
            return _given(Fact("definition comparator", comparator, remark="from the protocol"))
        policy = dict(spec["correctness"])
        tensors = [Fact(name, f"{each['dtype']} {each['shape']}") for name, each in spec.get("tensors", {}).items()]
        scalars = [Fact(name, f"{each['dtype']} {each['value']}") for name, each in spec.get("scalars", {}).items()]
        comparator = Fact("definition comparator", policy.pop("comparator"))
        return [comparator, *flattened(policy), *flattened(spec.get("axes", {})), *tensors, *scalars]

    @property
    def cases(self) -> list[Fact]:
        """A suite's cases, each described by the axes in which it differs from the others."""
        cases = self._spec_of("workload").get("cases", [])
        shared = set.intersection(*(set(case["axes"].items()) for case in cases)) if len(cases) > 1 else set()
        differing = [Fact(case["externalId"], describe_axes(set(case["axes"].items()) - shared)) for case in cases]
        return [*_given(Fact("every case", describe_axes(shared))), *differing]

    @property
    def measurements(self) -> list[Fact]:
        timing = self._spec.get("timing", {})
        facts = [
            Fact(f"latency · {name}", " to ".join(show_quantity(end, "ns") for end in _listed(value)))
            for name, value in timing.get("latencyNs", {}).items()
        ]
        if self._native.get("source") == SOL_EXECBENCH and "fast_1_total" in self._metrics:
            facts = [fact._replace(remark=_GEOMETRIC) if fact.label == "latency · mean" else fact for fact in facts]
        for each in self._spec.get("measurements", ()):
            samples = formats.count(each["sampleCount"], "sample") if "sampleCount" in each else None
            value = show_quantity(each["value"], each["unit"])
            facts.append(Fact(f"{each['metric']} · {each['statistic']}", value, remark=samples))
        return facts + _given(Fact("samples", str(timing.get("samples", ""))))

    @property
    def native_metrics(self) -> list[Fact]:
        return list(flattened(self._metrics))

    @property
    def protocol(self) -> list[Fact]:
        spec = self._spec if self._serving else self._spec_of("protocol")
        harness, comparability = spec["harness"], spec.get("comparability", {})
        entry = {name: self._native[name] for name in ("scenario", "division", "category") if name in self._native}
        return _given(
            Fact("harness", f"{harness['name']} {harness.get('version', '')}".strip(), harness.get("repository")),
            Fact("harnessCommit", harness.get("commit", "")),
            *flattened(spec.get("measurement", entry)),
            Fact("correctnessReference", spec.get("correctness", {}).get("reference", "")),
            *flattened(spec.get("devicePolicy", {})),
            Fact("comparabilityFamily", comparability.get("family", "")),
            Fact("comparabilityNotes", comparability.get("notes", "")),
        )

    @property
    def topology(self) -> list[Fact]:
        return [*flattened(self._spec["topology"]), *_given(Fact("placement", self._spec.get("placement", "")))]

    @property
    def environment(self) -> list[Fact]:
        if serving := self._run.serving:
            stack = _given(Fact("stack", serving.stack or ""))
            return [*self.topology, *stack, *flattened(self._spec_of("configuration"))]
        spec = self._spec_of("environment")
        hardware = {name: value for name, value in spec["hardware"].items() if name != "vendor"}
        product, architecture = hardware.pop("product"), hardware.pop("architecture")
        return _given(
            Fact("gpu", product if architecture == "unknown" else f"{product} ({architecture})"),
            *flattened({**hardware, **spec["software"], **spec.get("settings", {})}),
            Fact("imageDigest", spec.get("imageDigest", "")),
        )

    @property
    def artifacts(self) -> list[Fact]:
        evidence = self._spec.get("evidence", {})
        files = [
            ("raw samples", self._spec.get("timing", {}).get("rawSamples")),
            ("raw samples", evidence.get("rawSamples")),
            ("logs", evidence.get("logs")),
        ]
        facts = [Fact(label, file["uri"], file["uri"], file["digest"]) for label, file in files if file]
        if harness := evidence.get("harness"):
            facts.append(Fact("harness", harness["repository"], harness["repository"], harness["commit"]))
        if source := self._spec_of("implementation").get("source"):
            facts.append(Fact("source file", source.get("fileName", "unnamed"), remark=source["contentDigest"]))
        return facts + [Fact("reference", ref.url, ref.url) for ref in self.manifest.metadata.source_refs or ()]

    def _implementation(self) -> list[Fact]:
        if manifest := self.held.get("implementation"):
            revision, licensing = (manifest.document["spec"][name] for name in ("projectRevision", "licensing"))
            authors = ", ".join(authors_of(manifest))
            repository = revision.get("repository")
            parts = (manifest.metadata.title or manifest.metadata.name).split(TITLE_SEPARATOR)
            name = TITLE_SEPARATOR.join([part for part in parts if part != self._run.identity.benchmark] or parts)
            return _given(
                Fact("implementation", name),
                Fact("project", authors or (repository or "").removeprefix("https://") or "not stated", repository),
                Fact("revision", revision.get("version") or revision.get("commit") or "not stated"),
                Fact("license", licensing.get("concluded") or licensing.get("declared") or ""),
            )
        if self._native.get("source") == SOL_EXECBENCH and "externalId" in self._native:
            # That leaderboard's titles start with the submitter, and a submission is its own revision.
            submitter = self._title[0]
            revision = f"submission-{self._native['externalId']}"
            return [Fact("implementation", submitter), Fact("project", submitter), Fact("revision", revision)]
        return [self._not_in_ledger("implementation")]

    def _workload_summary(self) -> list[Fact]:
        manifest, primary = self.held.get("workload"), self._run.primary
        if manifest and manifest.kind == "WorkloadSuite":
            spec = manifest.document["spec"]
            return [Fact("workload", _suite(len(spec["cases"]), **spec["aggregation"]))]
        if manifest:
            return [Fact("workload", manifest.metadata.title or manifest.metadata.name)]
        if primary and isinstance(cases := self._metrics.get("fast_1_total"), int):
            return [Fact("workload", _suite(cases, primary.metric, primary.statistic), remark=_FROM_RUN)]
        return [self._not_in_ledger("workload")]

    def _not_in_ledger(self, role: str) -> Fact:
        if self._native.get("source") == KERNELBENCH and len(self._title) == len(_KERNELBENCH_TITLE):
            return Fact(role, self._title[_KERNELBENCH_TITLE.index(role)], remark=_FROM_RUN)
        return Fact(role, formats.shortened(self._run.identity.digests[role], 10), remark="known only by its digest")

    def _spec_of(self, role: str) -> dict[str, Any]:
        return self.held[role].document["spec"] if role in self.held else {}


def flattened(members: Mapping[str, Any], prefix: str = "") -> Iterator[Fact]:
    for name, value in members.items():
        if isinstance(value, list) and any(isinstance(each, Mapping) for each in value):
            value = {str(place): each for place, each in enumerate(value, 1)}
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name} · ")
        else:
            yield Fact(prefix + name, "; ".join(map(_text, _listed(value))))


def _text(value: Any) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _given(*facts: Fact) -> list[Fact]:
    return [fact for fact in facts if fact.text]


def _suite(cases: int, metric: str, statistic: str) -> str:
    return f"suite of {formats.count(cases, 'case')} · {statistic} {metric}"
