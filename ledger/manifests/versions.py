"""The software that a run was measured with. No verdict depends on it, but a reader should see where it differs."""

from collections.abc import Mapping
from typing import Final

from ledger.manifests.benchmarks import ExecutionEnvironment
from ledger.manifests.manifest import Manifest

# The versions that a harness reports ride on the run's labels, among labels about anything else.
_LABELLED: Final = ("torch", "triton", "cuda", "rocm", "hip", "cutlass", "flashinfer", "python")


def software_labels(libraries: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): version[:200] for name, version in libraries.items() if name.lower() in _LABELLED}


def software_of(run: Manifest, environment: Manifest) -> dict[str, str]:
    """Versions by name. What the harness saw outranks what the environment states."""
    software = environment.spec_as(ExecutionEnvironment).software
    stated = {
        "operating_system": software.operating_system,
        "kernel": software.kernel,
        "driver": software.driver,
        "cuda": software.cuda_toolkit,
        "compiler": software.compiler,
        **(software.libraries or {}),
    }
    if framework := software.framework:
        stated[framework.name] = framework.version
    stated = {"torch" if name == "pytorch" else name: version for name, version in stated.items()}
    versions = stated | software_labels(run.metadata.labels or {})
    return {name: version for name, version in sorted(versions.items()) if version}
