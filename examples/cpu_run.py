"""Times the kernel of `cpu_harness.py` on this machine, and writes the run and its manifests to a folder.

python examples/cpu_run.py FOLDER
"""

import json
import platform
import statistics
import sys
from pathlib import Path
from typing import Any

import cpu_harness

from keys.encoding import sha256_name
from ledger.manifests.manifest import API_VERSION, Manifest, parse_manifest
from ledger.times import format_time, now

LENGTH, WARMUPS, SAMPLES = 20_000, 50, 501


def manifest(kind: str, **spec: Any) -> Manifest:
    return parse_manifest({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "cpu-dot"}, "spec": spec})


def experiment() -> dict[str, Manifest]:
    vector = {"shape": ["length"], "dtype": "fp64"}
    operation = manifest(
        "OperationSpec",
        family="dot-product",
        axes={"length": {"role": "variable", "type": "integer"}},
        inputs=[{"name": name, "tensor": vector} for name in ("left", "right")],
        outputs=[{"name": "product", "scalar": {"dtype": "fp64"}}],
        semantics={"mutation": "none", "determinism": "deterministic"},
    )
    source = Path(cpu_harness.__file__)
    return {
        "operation": operation,
        "workload": manifest(
            "WorkloadCase",
            operationSpecDigest=operation.digest,
            axes={"length": LENGTH},
            tensors={name: {**vector, "shape": [LENGTH]} for name in ("left", "right")},
            correctness={"comparator": "exact"},
        ),
        "implementation": manifest(
            "ImplementationRevision",
            projectRevision={},
            operation={"specDigest": operation.digest},
            callable={"language": "python", "symbol": cpu_harness.SYMBOL},
            support={"hardwareArchitectures": ["cpu"], "dtypes": ["fp64"]},
            licensing={},
            source={"contentDigest": sha256_name(source.read_bytes()), "fileName": source.name},
        ),
        "protocol": manifest(
            "BenchmarkProtocol",
            harness={"name": source.name},
            measurement={
                "timer": "thread_time",
                "primaryStatistic": "median",
                "warmupIterations": WARMUPS,
                "samples": SAMPLES,
            },
        ),
        "environment": manifest(
            "ExecutionEnvironment",
            hardware={"vendor": "generic", "product": f"{platform.machine()} CPU", "architecture": "cpu"},
            software={"framework": {"name": "python", "version": platform.python_version()}},
        ),
    }


def main(folder: Path) -> None:
    manifests = experiment()
    timings = cpu_harness.measure(LENGTH, warmups=WARMUPS, samples=SAMPLES)["samplesNs"]
    median = round(statistics.median(timings))
    manifests["run"] = manifest(
        "BenchmarkRun",
        **{f"{name}Digest": each.digest for name, each in manifests.items() if name != "operation"},
        status="passed",
        observedAt=format_time(now()),
        timing={"primaryStatistic": "median", "samples": SAMPLES, "latencyNs": {"median": median}},
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, each in manifests.items():
        (folder / f"{name}.json").write_text(json.dumps(each.document, indent=2) + "\n", encoding="utf-8")
    print(f"Measured a median of {median:,} ns, and wrote {len(manifests)} manifests to {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: cpu_run.py FOLDER")
    main(Path(sys.argv[1]))
