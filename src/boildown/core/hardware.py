"""Which device runs the networks, and in which precision."""

import ctypes
import os
import sys
from dataclasses import dataclass
from functools import cache

import torch

from boildown.core.errors import InputError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    @staticmethod
    def detect(device: str = "auto", precision: str = "auto") -> "Hardware":
        """Use bf16 only where it is native: emulated, it is hundreds of times slower than float32."""
        chosen = _device(str(device))
        _keep_freed_memory()
        return Hardware(chosen, precision == "auto" and _has_bf16(chosen))


@cache
def _keep_freed_memory() -> None:
    """Stop glibc handing each step's buffers back to the kernel: faulting them in again costs a fifth of a step."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 256 << 20)


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or not (number or "0").isdecimal():
        raise InputError(f"Unknown device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"Device {name!r} is not there: torch sees {torch.cuda.device_count()} GPUs. Use cpu.")
    return torch.device(kind, int(number or torch.cuda.current_device()))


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
