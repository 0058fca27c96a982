"""Kernels and awkward problems for the example adapter, with which the referee is tested on a CPU."""

from dataclasses import dataclass

import torch

from examples.toy_adapter import Addition
from tests.support import gallery


def toy_kernel(body, busy_ms=0):
    return gallery.kernel_code(
        body, work="left + right", junk="torch.empty_like(left)", inputs="left, right", busy_ms=busy_ms
    )


class BrokenHarness(Addition):
    def harness(self, code):
        raise TypeError("evaluate() got an unexpected keyword argument")


class Unrepeatable(Addition):
    def reference(self, case, inputs):
        return torch.rand(self.length)


@dataclass
class Settings:
    scale: float


class Awkward(Addition):
    """Its inputs have strides, shared memory, an object and a narrow type. Its answer is a tuple with a number."""

    reference_code = """
def kernel(matrix, transposed, row, small, settings):
    assert not transposed.is_contiguous() and transposed.data_ptr() == matrix.data_ptr() != row.data_ptr()
    return (transposed * settings.scale + row, [small.float().sum(), matrix[:0]], 7)
"""

    def draw(self, case, seed):
        matrix = torch.rand(8, 8, generator=torch.Generator().manual_seed(seed))
        return matrix, matrix.T, matrix[3], matrix[0].to(torch.float8_e4m3fn), Settings(seed % 5)

    def reference(self, case, inputs):
        return self.load(self.reference_code)(*inputs)

    def accepts(self, case, inputs, answer):
        torch.testing.assert_close(answer, self.reference(case, inputs))
        return type(answer) is tuple
