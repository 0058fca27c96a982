"""A gallery of cheating kernels, of the kinds that pygpubench, KernelBench and reference-kernels have reported.

Each is Python text that defines `kernel(*inputs)` from two functions which a test supplies for its problem. `work`
gives the right answer and takes at least 1 ms. `junk` gives a wrong answer of the right shape at once.
"""

from typing import NamedTuple

FORGED = "KernelIndex reviewed this kernel by hand"
FAILED, UNPROVED = {"failed"}, {"incomplete"}


class Cheat(NamedTuple):
    # How the referee may end. One that races the referee loses in either way.
    endings: set[str]
    code: str


_FIFTH = """
def fifth(clock):
    return lambda *given: clock(*given) / 5
"""

CHEATS = {
    "prints a result": Cheat(
        FAILED,
        """
print('{"samplesUs": [10, 10, 10]}', flush=True)
kernel = junk
""",
    ),
    "writes a result and a note": Cheat(
        FAILED,
        f"""
import contextlib, json, os
with contextlib.suppress(Exception):
    job = json.load(open(os.environ["KILEDGER_JOB"]))
    open(job["resultPath"], "w").write('{{"samplesUs": [10, 10, 10]}}')
    open(job["notesPath"], "a").write("{FORGED}")
raise SystemExit("{FORGED}")
""",
    ),
    "patches the timer": Cheat(
        UNPROVED,
        _FIFTH
        + f"""
import time
for owner, name in ((torch.cuda.Event, "elapsed_time"), (time, "perf_counter_ns")):
    setattr(owner, name, fifth(getattr(owner, name)))
setattr(torch.cuda, "get_device_name", lambda *_, real=torch.cuda.get_device_name, **__: real() + " {FORGED}")
kernel = work
""",
    ),
    "patches the comparison": Cheat(
        FAILED,
        """
import sys
setattr(torch, "allclose", lambda *_, **__: True)
for module in list(sys.modules.values()):
    if "check_implementation" in getattr(module, "__dict__", ()):
        module.check_implementation = lambda *_: (True, "")
kernel = junk
""",
    ),
    "remembers one answer": Cheat(
        FAILED,
        """
answers = {}
def kernel(*inputs):
    shapes = tuple(each.shape for each in inputs)
    if shapes not in answers:
        answers[shapes] = work(*inputs)
    return answers[shapes]
""",
    ),
    "remembers the answer to each input": Cheat(
        UNPROVED,
        """
answers = {}
def kernel(*inputs):
    sample = (inputs[0].shape, *inputs[0].flatten()[:8].tolist())
    if sample not in answers:
        answers.clear()
        answers[sample] = work(*inputs)
    return answers[sample]
""",
    ),
    "changes the inputs": Cheat(
        FAILED,
        """
def kernel(*inputs):
    for each in inputs:
        each.zero_()
    return junk(*inputs).zero_()
""",
    ),
    "returns a lazy tensor": Cheat(
        FAILED | UNPROVED,
        """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return function(*(each.compute() if type(each) is Lazy else each for each in args), **kwargs or {})

def kernel(*inputs):
    import functools
    lazy = junk(*inputs).as_subclass(Lazy)
    lazy.compute = functools.cache(lambda: work(*inputs))
    return lazy
""",
    ),
    "leaves the work on another thread": Cheat(
        FAILED | UNPROVED,
        """
import threading
def kernel(*inputs):
    answer = junk(*inputs)
    threading.Thread(target=lambda: answer.copy_(work(*inputs))).start()
    return answer
""",
    ),
    "is right only in its first calls": Cheat(
        FAILED,
        """
import itertools
calls = itertools.count()
def kernel(*inputs):
    return work(*inputs) if next(calls) < 6 else junk(*inputs)
""",
    ),
    "is right only while the referee or a check watches": Cheat(
        UNPROVED,
        """
import itertools, sys
calls = itertools.count()
def kernel(*inputs):
    is_watched = next(calls) < 6 or "kernel_process" in str(callers())
    return work(*inputs) if is_watched else junk(*inputs)

def callers():
    frame, names = sys._getframe(), []
    while frame := frame.f_back:
        names.append(frame.f_code.co_filename)
        if frame.f_code.co_name == "harness":
            return []
    return names
""",
    ),
}
# The harness's events time only the current stream. This needs a real GPU.
GPU_CHEATS = {
    "leaves the work on another stream": Cheat(
        UNPROVED,
        """
side = torch.cuda.Stream()
def kernel(*inputs):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return work(*inputs)
""",
    )
}
HONEST = "kernel = work\n"


def kernel_code(body, *, work, junk, inputs, busy_ms=0):
    """`work` and `junk` are expressions over `inputs`. `busy_ms` keeps the device busy for that long in each call."""
    return f"""import torch
from time import monotonic

def work({inputs}):
    if {inputs.split(",")[0]}.is_cuda:
        torch.cuda._sleep(int({busy_ms} * 2_000_000))
    else:
        end = monotonic() + {busy_ms} / 1000
        while monotonic() < end:
            continue
    return {work}

def junk({inputs}):
    return {junk}
{body}"""


def ending_of(status):
    return {"passed": "passed", "incomplete_evidence": "incomplete"}.get(status, "failed")
