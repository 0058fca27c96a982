"""How tensors cross between the referee and the kernel's process: as raw bytes, in memory that both have mapped.

The two directions differ in trust. Inputs may hold any object, so the referee pickles them around their tensors. An
answer is described in JSON, and the referee reads it from its own copy of the bytes.
"""

import ctypes
import fcntl
import io
import mmap
import os
import pickle
import weakref
from collections.abc import Mapping
from typing import Any, Final

import torch

# Tensors start on a boundary that suits every load instruction. Blocks are a multiple of the GPU's page size.
_TENSOR_ALIGNMENT: Final = 1024
_BLOCK_ALIGNMENT: Final = 2 << 20

# Where a tensor's storage lies: the kind of device that it came from, and its first and last byte in that block.
Place = tuple[str, int, int]


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def new_block(size: int, device: str) -> tuple[int, int, bool]:
    """Memory to share: its file descriptor, its size, and whether it lies on the GPU.

    On the GPU, a tensor crosses in microseconds. Only NVIDIA's driver is used for that; others go through the host.
    """
    size = _aligned(size + 1, _BLOCK_ALIGNMENT)
    if device == "cuda" and torch.version.cuda:
        return _new_gpu_block(size), size, True
    descriptor = os.memfd_create("tensors", os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    # If the kernel could shrink the block, the referee would crash on reading it.
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    return descriptor, size, False


def open_block(descriptor: int, size: int, on_gpu: bool) -> torch.Tensor:
    """The block as a tensor of bytes. This closes the descriptor."""
    try:
        if on_gpu:
            return torch.as_tensor(_GpuMapping(descriptor, size), device="cuda")
        return torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8)
    finally:
        os.close(descriptor)


class PackedInputs(pickle.Pickler):
    """Inputs that are ready to be revealed. Whole storages cross, so strides and aliasing are kept."""

    def __init__(self, inputs: tuple[Any, ...]) -> None:
        super().__init__(file := io.BytesIO())
        self.sizes: dict[str, int] = {}
        self._storages: dict[tuple[str, int], tuple[Place, torch.Tensor]] = {}
        self.dump(inputs)
        self.description = file.getvalue()

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return None
        storage, device = value.untyped_storage(), value.device.type
        if (device, storage.data_ptr()) not in self._storages:
            start = self.sizes.get(device, 0)
            self.sizes[device] = _aligned(start + storage.nbytes(), _TENSOR_ALIGNMENT)
            content = torch.empty(0, dtype=torch.uint8, device=value.device).set_(storage)
            self._storages[device, storage.data_ptr()] = (device, start, start + storage.nbytes()), content
        place, _ = self._storages[device, storage.data_ptr()]
        return place, value.dtype, value.storage_offset(), tuple(value.shape), value.stride(), value.requires_grad

    def reveal(self, blocks: Mapping[str, torch.Tensor]) -> None:
        for (device, start, end), content in self._storages.values():
            blocks[device][start:end].copy_(content)
        synchronize()


class InputsReader(pickle.Unpickler):
    """In the kernel's process. Its tensors are the shared memory itself, so nothing is copied."""

    def __init__(self, description: bytes, blocks: Mapping[str, torch.Tensor]) -> None:
        super().__init__(io.BytesIO(description))
        self._blocks, self._storages = blocks, dict[Place, Any]()

    def persistent_load(self, described: Any) -> torch.Tensor:
        place, dtype, offset, shape, stride, requires_grad = described
        device, start, end = place
        if place not in self._storages:
            content = self._blocks[device][start:end]
            is_in_place = content.device.type == device
            storage = content.untyped_storage()[start:end] if is_in_place else content.to(device).untyped_storage()
            self._storages[place] = storage
        tensor = torch.empty(0, dtype=dtype, device=device).set_(self._storages[place], offset, shape, stride)
        return tensor.requires_grad_(requires_grad)


def tensors_in(answer: Any) -> list[torch.Tensor]:
    if isinstance(answer, list | tuple):
        return [tensor for item in answer for tensor in tensors_in(item)]
    return [answer] if isinstance(answer, torch.Tensor) else []


def answer_bytes(answer: Any) -> int:
    return sum(_aligned(each.numel() * each.element_size(), _TENSOR_ALIGNMENT) for each in tensors_in(answer))


def write_answer(answer: Any, block: torch.Tensor) -> dict[str, Any]:
    """In the kernel's process. Returns the description to send. An answer too large for the block is left out."""
    end = 0

    def write(value: Any) -> Any:
        nonlocal end
        if isinstance(value, list | tuple):
            return {"tuple" if isinstance(value, tuple) else "list": [write(item) for item in value]}
        if not isinstance(value, torch.Tensor):
            return value if isinstance(value, int | float) else None
        start, end = end, end + answer_bytes(value)
        content = block[start : start + value.numel() * value.element_size()]
        content.view(value.dtype).view(value.shape).copy_(value.detach())
        return {"start": start, "dtype": str(value.dtype).removeprefix("torch."), "shape": list(value.shape)}

    described = write(answer) if answer_bytes(answer) <= len(block) else None
    synchronize()
    return {"answer": described, "bytes": end}


def read_answer(described: Any, held: torch.Tensor) -> Any:
    """In the referee, from its own copy of the block. A description that makes no sense raises."""
    if not isinstance(described, dict):
        return described if isinstance(described, int | float) else None
    for name, collection in (("tuple", tuple), ("list", list)):
        if name in described:
            return collection(read_answer(item, held) for item in described[name])
    dtype, shape, start = vars(torch)[described["dtype"]], torch.Size(described["shape"]), described["start"]
    # PyTorch's quantized types need a quantizer, and some operations crash on a view that lacks one.
    if not isinstance(dtype, torch.dtype) or "qint" in str(dtype) or "quint" in str(dtype):
        raise ValueError("the answer has no plain data type")
    return held[start : start + shape.numel() * dtype.itemsize].view(dtype).view(shape)


# PyTorch shares GPU memory only within one PID namespace. The driver can share it through a file descriptor, which
# works across the sandbox's wall. The constants are from cuda.h.
_PINNED = _ON_DEVICE = _POSIX_DESCRIPTOR = 1
_READ_WRITE = 3


def _driver(function: str, *arguments: Any) -> None:
    """Plain integers are passed in 64 bits, as sizes, addresses and handles need."""
    wide = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
    if code := getattr(ctypes.CDLL("libcuda.so.1"), function)(*wide):
        raise OSError(f"{function} failed with CUDA error {code}{' (out of memory)' if code == 2 else ''}")


def _current_gpu() -> int:
    torch.cuda.synchronize()  # makes this GPU's context the current one, which the driver's calls need
    return int(torch.cuda.current_device())


def _new_gpu_block(size: int) -> int:
    handle, descriptor = ctypes.c_uint64(), ctypes.c_int()
    properties = (ctypes.c_int * 8)(_PINNED, _POSIX_DESCRIPTOR, _ON_DEVICE, _current_gpu())  # a CUmemAllocationProp
    _driver("cuMemCreate", ctypes.byref(handle), size, properties, 0)
    _driver("cuMemExportToShareableHandle", ctypes.byref(descriptor), handle, _POSIX_DESCRIPTOR, 0)
    _driver("cuMemRelease", handle)  # the descriptor now keeps the memory alive
    return descriptor.value


class _GpuMapping:
    """A block of GPU memory, mapped for as long as a tensor refers to it."""

    def __init__(self, descriptor: int, size: int) -> None:
        handle, address = ctypes.c_uint64(), ctypes.c_uint64()
        access = (ctypes.c_int * 3)(_ON_DEVICE, _current_gpu(), _READ_WRITE)  # a CUmemAccessDesc
        _driver("cuMemImportFromShareableHandle", ctypes.byref(handle), descriptor, _POSIX_DESCRIPTOR)
        _driver("cuMemAddressReserve", ctypes.byref(address), size, 0, 0, 0)
        _driver("cuMemMap", address, size, 0, handle, 0)
        _driver("cuMemSetAccess", address, size, access, 1)
        _driver("cuMemRelease", handle)
        weakref.finalize(self, _driver, "cuMemUnmap", address, size).atexit = False
        interface = {"shape": (size,), "typestr": "|u1", "data": (address.value, False), "version": 2}
        self.__cuda_array_interface__ = interface
