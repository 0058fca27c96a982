"""Small fictional manifests."""

import copy
import itertools

from keys.encoding import sha256_name
from ledger.manifests.manifest import API_VERSION, parse_manifest

_serial = itertools.count()


def fake_digest(text):
    return sha256_name(str(text).encode())


def manifest(kind, spec, **metadata):
    document = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "fictional", **metadata}, "spec": spec}
    return parse_manifest(copy.deepcopy(document))


def environment(libraries=None, **hardware):
    hardware = {"vendor": "nvidia", "product": "NVIDIA B200", "architecture": "sm_100", **hardware}
    return manifest(
        "ExecutionEnvironment", {"hardware": hardware, "software": {"libraries": libraries} if libraries else {}}
    )


def workload(tokens=1):
    spec = {"operationSpecDigest": fake_digest("op"), "axes": {"tokens": tokens}, "tensors": {}}
    return manifest("WorkloadCase", {**spec, "correctness": {"comparator": "close"}})


def implementation(**spec):
    required = {
        "projectRevision": {"repository": "https://example.invalid/kernels"},
        "operation": {"specDigest": fake_digest("op")},
        "callable": {"language": "triton"},
        "support": {"hardwareArchitectures": ["sm_100"], "dtypes": ["bf16"]},
        "licensing": {},
    }
    return manifest("ImplementationRevision", required | spec)


PROTOCOL = manifest(
    "BenchmarkProtocol", {"harness": {"name": "h"}, "measurement": {"timer": "t", "primaryStatistic": "median"}}
)
ENVIRONMENT = environment()
WORKLOAD = workload()
IMPLEMENTATION = implementation()
LOGS = {"logs": {"uri": "https://example.invalid/log", "digest": fake_digest("log")}}


def run(value=1000, *, interval=None, title="A fictional run", **spec):
    """A BenchmarkRun with a new digest each time. A value of None leaves out `timing`."""
    defaults = {
        "implementationDigest": IMPLEMENTATION.digest,
        "workloadDigest": WORKLOAD.digest,
        "protocolDigest": PROTOCOL.digest,
        "environmentDigest": ENVIRONMENT.digest,
        "status": "passed",
        "observedAt": "2026-01-01T00:00:00Z",
        "correctness": {"comparator": f"serial_{next(_serial)}"},
    }
    if value is not None:
        latency = {"median": value, **({"confidence95": list(interval)} if interval else {})}
        defaults["timing"] = {"primaryStatistic": "median", "latencyNs": latency}
    return manifest("BenchmarkRun", defaults | spec, title=title)


def measured(value, unit="s", statistic="geomean"):
    return [{"metric": "score", "unit": unit, "statistic": statistic, "value": value}]


def serving_run(value=100, *, title=None, **spec):
    defaults = {name: fake_digest(name) for name in ("modelDigest", "configurationDigest", "workloadDigest")} | {
        "topology": {"acceleratorModel": "NVIDIA B200", "acceleratorsPerNode": 1, "nodeCount": 1},
        "harness": {"name": "loadgen", "version": str(next(_serial))},
        "qualityPolicy": "exact",
        "status": "valid",
        "measurements": measured(value, "tokens_s"),
        "observedAt": "2026-01-01T00:00:00Z",
    }
    return manifest("ServingRun", defaults | spec, **({"title": title} if title else {}))


def serving_parts(name):
    """A model, workload, configuration and stack, and the members by which comparable ServingRuns name them."""
    model = manifest("ModelRevision", {"model": name, "tokenizer": {"name": "pieces"}})
    load = manifest("ServingWorkload", {"streaming": False, "loadGeneration": "offline", "dataset": {"name": name}})
    stack = manifest("ServingStackRevision", {"project": {"name": f"{name}Serve"}, "revision": {"version": "2.0"}})
    setup = manifest("ServingConfiguration", {"stackDigest": stack.digest, "dtype": "fp6"})
    named = {"modelDigest": model.digest, "workloadDigest": load.digest, "configurationDigest": setup.digest}
    topology = {"acceleratorModel": "NVIDIA B200", "acceleratorsPerNode": 4, "nodeCount": 2}
    return [model, load, setup, stack], {**named, "harness": {"name": "loadgen", "version": "1"}, "topology": topology}
