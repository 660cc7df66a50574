"""Which device runs the networks, and in which precision."""

import ctypes
import logging
import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from boildown.core.errors import InputError
from boildown.core.tape import current_tape
from boildown.core.world import ALONE, World

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool
    world: World = ALONE

    @staticmethod
    def detect(device: str = "auto", precision: str = "auto") -> Hardware:
        """Use bf16 only where it is native: emulated, it is hundreds of times slower than float32."""
        chosen = _device(str(device))
        return Hardware(chosen, precision == "auto" and _has_bf16(chosen), World.current())

    @property
    def dtype(self) -> torch.dtype:
        """What networks round their input to."""
        return input_dtype(self.bf16)

    def describe(self) -> str:
        where = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "the CPU"
        return f"{where}, in {'bf16' if self.bf16 else 'float32'}"

    @contextmanager
    def without_tf32(self) -> Iterator[None]:
        """Make float32 mean float32. By default cuDNN rounds to TF32's ten bits, and scripts often let products too."""
        backends: Any = torch.backends
        switches = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn) if self.device.type == "cuda" else ()
        rounding = [switch for switch in switches if switch.fp32_precision == "tf32"]
        try:
            for switch in rounding:
                switch.fp32_precision = "ieee"
            yield
        finally:
            for switch in rounding:
                switch.fp32_precision = "tf32"

    def total_bytes(self) -> float:
        """Bytes that the device has in all, or that a container allows."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        limits = [math.inf]
        with suppress(AttributeError, ValueError):  # Windows has no sysconf.
            limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        for name in ("memory.max", "memory/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
        return min(limits)


def onto(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor without making the host wait for the device, as a plain `to` does."""
    if tensor.device.type != "cpu" or device.type == "cpu":
        return tensor.to(device)
    if tape := current_tape():
        tape.whole = False
    return copied(tensor, device)


def copied(tensor: Tensor, device: torch.device) -> Tensor:
    return fill(torch.empty(tensor.shape, dtype=tensor.dtype, device=device), tensor)


def fill(target: Tensor, values: Tensor) -> Tensor:
    """Copy from the host, without making it wait."""
    return target.copy_(values.contiguous().pin_memory() if target.is_cuda else values, non_blocking=True)


def like(tensor: Tensor, other: Tensor) -> Tensor:
    """`tensor` with the type and device of `other`."""
    return onto(tensor.to(other.dtype), other.device)


def input_dtype(bf16: bool, exact: torch.dtype = torch.float32) -> torch.dtype:
    return torch.bfloat16 if bf16 else exact


def autocast(device: torch.device, bf16: bool) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False) if bf16 else nullcontext()


@cache
def keep_freed_memory() -> None:
    """Stop glibc handing each step's buffers back to the kernel: faulting them in again costs a fifth of a step."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 256 << 20)


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    kind, _, number = ("cuda" if name == "auto" else name).partition(":")
    if kind != "cuda" or not (number or "0").isdecimal():
        raise InputError(f"Unknown device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"Device {name!r} is not there: torch sees {torch.cuda.device_count()} GPUs. Use cpu.")
    world = World.current()
    try:
        if world.local_rank is not None:
            torch.cuda.set_device(int(number or world.local_rank % torch.cuda.device_count()))
        device = torch.device(kind, int(number or torch.cuda.current_device()))
        _run_a_kernel(device)
    except RuntimeError as error:
        problem = f"torch {torch.__version__} cannot run on this GPU: {str(error).splitlines()[0].rstrip('.')}."
        if name != "auto" or world.size > 1:  # Ranks must not end up on different kinds of device.
            raise InputError(f"{problem} Install a build that supports it, or pass --device cpu.") from error
        log.warning("%s The CPU is used.", problem)
        return torch.device("cpu")
    return device


def _run_a_kernel(device: torch.device) -> None:
    """torch calls a GPU available even when it was built with no code for it."""
    torch.ones(1, device=device).add(1).item()


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # oneDNN obeys this cap on the instructions it may use, whatever the processor has.
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    capped = cap in ("SSE41", "AVX512_CORE", "AVX512_CORE_VNNI") or cap == "AVX" or cap.startswith("AVX2")
    return _cpu_has_bf16() and not capped and torch.backends.mkldnn.is_available()


def _cpu_has_bf16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # What torch had before that public query.
