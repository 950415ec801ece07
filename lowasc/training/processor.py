"""Which processor trains, and how it is set up."""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn import functional

from lowasc.progress import note

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # malloc.h
_USUAL_MALLOC = {
    _M_TRIM_THRESHOLD: 2**26,
    _M_MMAP_THRESHOLD: 2**25,
    _M_MMAP_MAX: 65536,
}  # where glibc's own tuning ends


def training_device() -> torch.device:
    """A CUDA GPU if it can run a convolution, which one that this build of torch has no kernels for cannot."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(1, 1, 3, 3, device="cuda")
            functional.conv2d(ones, ones).sum().item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        note(f"note: training on the CPU, since torch {torch.__version__} cannot use this GPU: {cause}")
        return torch.device("cpu")
    return torch.device("cuda")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the processor computes in bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def training_state(device: torch.device) -> Iterator[None]:
    """Leave the caller's random generators as they were, and flush denormal numbers meanwhile.

    Decayed weights become such numbers, on which processors are many times slower.
    """
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), _keeping_freed_memory():
            yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def _keeping_freed_memory() -> Iterator[None]:
    """glibc hands each large feature map back to the kernel, and the next step faults its pages in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        for option, value in _USUAL_MALLOC.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)
