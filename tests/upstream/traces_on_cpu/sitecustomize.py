"""With this folder in PYTHONPATH, SOL-ExecBench and FlashInfer-Bench run on a machine that has no GPU.

The CPU stands in for the device, and a wall clock for the two libraries that they time with, cupti-python and
flashinfer-python. Everything else is the real harness. An empty CUDA_VISIBLE_DEVICES hides the device.
"""

import contextlib
import importlib.util
import os
import sys
import time
from types import SimpleNamespace


class Cupti:
    """SOL-ExecBench takes a timestamp before and after each call. Each pair becomes one launch and one kernel."""

    ActivityKind = type(
        "Kind", (), {name: name for name in ("RUNTIME", "DRIVER", "CONCURRENT_KERNEL", "MEMCPY", "MEMSET")}
    )
    activity_enable = activity_disable = finalize = lambda *_: None

    def activity_register_callbacks(self, _, completed):
        self.completed, self.moments = completed, []

    def get_timestamp(self):
        self.moments.append(time.perf_counter_ns())
        return self.moments[-1]

    def activity_flush_all(self, _):
        self.completed(
            SimpleNamespace(kind=kind, name="kernel", start=start, end=end, correlation_id=start, cbid=0)
            for start, end in zip(self.moments[::2], self.moments[1::2], strict=True)
            for kind in ("RUNTIME", "CONCURRENT_KERNEL")
        )


def bench_gpu_time_with_cupti(fn, dry_run_iters, repeat_iters, input_args, **_):
    times_ms = []
    for _ in range(dry_run_iters + repeat_iters):
        start = time.perf_counter_ns()
        fn(*input_args)
        times_ms.append((time.perf_counter_ns() - start) / 10**6)
    return times_ms[dry_run_iters:]


def offer_the_cpu():
    import torch

    def moved(value):
        return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

    def on_cpu(function):
        return lambda *given, **named: function(*map(moved, given), **{key: moved(named[key]) for key in named})

    # A TorchFunctionMode would not reach the threads in which FlashInfer-Bench runs the reference.
    for name in ("empty", "zeros", "ones", "randn", "randint", "tensor"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    torch.Tensor.to = on_cpu(torch.Tensor.to)
    cuda = torch.cuda
    cuda.set_device = cuda.synchronize = lambda *_, **__: None
    cuda.is_available, cuda.device_count = lambda: True, lambda: 1
    cuda.get_device_name, cuda.get_device_capability = lambda *_: "CPU", lambda *_: (0, 0)
    cuda.get_device_properties = lambda _: SimpleNamespace(L2_cache_size=1)
    cuda.device = contextlib.nullcontext
    torch.set_num_threads(1)


sys.modules["cupti"] = SimpleNamespace(cupti=Cupti())
sys.modules["flashinfer.testing"] = SimpleNamespace(bench_gpu_time_with_cupti=bench_gpu_time_with_cupti)
# `kiledger isolate` inherits PYTHONPATH, and has no use for PyTorch.
if (
    os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    and "isolate" not in sys.orig_argv
    and importlib.util.find_spec("torch")
):
    offer_the_cpu()
