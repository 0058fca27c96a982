"""With this folder in PYTHONPATH, PyTorch offers the CPU as its GPU, so that the real harnesses run without one.

Only the device is stood in for, and a timing is then the process's CPU time. An empty CUDA_VISIBLE_DEVICES hides it.
"""

import contextlib
import importlib.util
import os
import sys
import time

# Both harnesses fill a tensor of this shape before each call, to empty the GPU's cache. On a CPU that only takes time.
CACHE_FILLER = (32, 1024, 1024)


class Event:
    def __init__(self, **_):
        self.moment = 0.0

    def record(self):
        self.moment = time.process_time()

    def elapsed_time(self, end):
        return (end.moment - self.moment) * 1000


def install():
    import torch

    class OnCpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.empty and args[:1] == (CACHE_FILLER,):
                args = ((1,), *args[1:])
            moved = {"device": "cpu"} if "device" in (kwargs or {}) else {}
            return function(*args, **(kwargs or {}) | moved)

    class Generator(torch.Generator):
        def __new__(cls, device=None):
            return super().__new__(cls, "cpu")

    cuda = torch.cuda
    for name in ("set_device", "synchronize", "empty_cache", "reset_peak_memory_stats"):
        setattr(cuda, name, lambda *_, **__: None)
    cuda.is_available = lambda: True
    cuda.current_device = lambda: torch.device("cuda:0")
    cuda.get_device_name = lambda *_, **__: "CPU"
    cuda.get_device_capability = lambda *_, **__: (0, 0)
    cuda.device = contextlib.nullcontext
    cuda.Event, torch.Generator = Event, Generator
    torch.set_num_threads(1)
    OnCpu().__enter__()


# `kiledger isolate` inherits PYTHONPATH, and has no use for PyTorch.
if (
    os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    and "isolate" not in sys.orig_argv
    and importlib.util.find_spec("torch")
):
    install()
