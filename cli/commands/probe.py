"""`kiledger probe`, which describes this machine's GPU as an ExecutionEnvironment."""

import os
from pathlib import Path

import click

from cli import output
from kiledger.runner import probe as probing
from kiledger.saving import require_replaceable, saving
from ledger.errors import Unavailable
from ledger.files.source import STDIN


@click.command()
@click.option(
    "-o", "--output", "out", default=STDIN, metavar="FILE", help="Where to save it. By default it is printed."
)
@output.json_option
def probe(out: str) -> None:
    """Write this machine's ExecutionEnvironment, with KernelIndex's names for its GPU.

    It asks nvidia-smi, or else rocm-smi, about the GPU that a harness would use: the first in CUDA_VISIBLE_DEVICES
    (for AMD, in HIP_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES), or else GPU 0.
    """
    if out != STDIN:
        require_replaceable(Path(out))
    found = probing.probe(os.environ)
    if found is None:
        why = (
            "no GPU can be probed; put nvidia-smi or rocm-smi on PATH, "
            "and check that CUDA_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES do not hide every GPU"
        )
        raise Unavailable("NO_GPU", "this machine", why)
    for disturbance in probing.disturbances(found, found):
        output.note(f"warning: {disturbance}, which would spoil a measurement")
    environment = probing.environment_of(found)
    text = output.indented_json(environment.document)
    if out == STDIN:
        output.write_bytes(text)
        return
    with saving(Path(out)) as sink:
        sink.write(text)
    output.result(
        {"file": out, "environment": environment.digest, "probe": found},
        lambda: output.say(f"Wrote {out}, which describes this machine's {environment.metadata.title}."),
    )
