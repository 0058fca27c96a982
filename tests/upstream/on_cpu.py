"""`on_cpu.py ADAPTER ...` lets a trace adapter reach the real harness with no GPU. Nothing can be timed this way.

It also keeps the harness's traces in `unfiltered.jsonl`, whatever the adapter makes of them.
"""

import sys
from functools import partial
from pathlib import Path

import torch

ADAPTERS = Path(__file__).resolve().parents[2] / "examples" / "harnesses"

# FlashInfer-Bench's worker imports this file again, and so gets these too.
torch.cuda.set_device = torch.cuda.synchronize = lambda *_, **__: None

if __name__ == "__main__":
    sys.path.insert(0, str(ADAPTERS))
    import traces

    def keep_traces(job, lines, *, write=traces.write_traces, **terms):
        Path("unfiltered.jsonl").write_text("".join(f"{line}\n" for line in lines))
        write(job, lines, **terms)

    script = sys.argv.pop(1)
    if "flashinfer" in script:
        import flashinfer_bench as bench

        bench.utils.list_cuda_devices = lambda: ["cpu:0"]
        bench.BenchmarkConfig.default = partial(bench.BenchmarkConfig.default, profile_baseline=False)
    traces.write_traces, torch.cuda.is_available = keep_traces, lambda: True
    # Not as the main module, which the worker would import in place of this file.
    exec(compile((ADAPTERS / script).read_text(), script, "exec"), {"__name__": "__main__"})
