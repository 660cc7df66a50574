"""Nested tensors and JSON in one checksummed safetensors file. Sets, checkpoints and experts all use it."""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save, save_file
from torch import Tensor

from boildown.core import packing
from boildown.core.errors import InputError
from boildown.core.files import atomic

# safetensors writes several metadata keys in no fixed order, so everything goes under one.
_KEY = "boildown"
_FREE_TEXT_BYTES, _MOST_TEXT_EXPANSION = 1 << 22, 50  # Of packed JSON, which takes far more memory again once parsed.
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]


def write(
    path: Path, kind: str, version: int, content: Mapping[str, Any], packed: bool = False, least_bytes: int = 0
) -> None:
    """Write `content`: dicts and lists, with tensors and JSON values at the leaves.

    If `packed`, the file holds two tensors of bytes: the JSON, deflated, and all the tensors' values. A third pads
    it to `least_bytes`.
    """
    tensors, metadata = _laid_out(kind, version, content, packed, least_bytes)
    with atomic(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # save_file may make the file private; users expect their umask.
        try:
            save_file(tensors, temporary, metadata=metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
        temporary.chmod(mode)


def size(kind: str, version: int, content: Mapping[str, Any], packed: bool = False, least_bytes: int = 0) -> int:
    """The bytes that `write` would put on disk."""
    return len(save(*_laid_out(kind, version, content, packed, least_bytes)))


def read(
    path: Path, kind: str, version: int, upgrades: Mapping[int, Upgrade] | None = None, most_bytes: int = 1 << 30
) -> dict[str, Any]:
    """Return what `write` was given, or refuse a foreign, newer or damaged file.

    `upgrades` maps each older version that can be read to a function that brings its content up to date.
    `most_bytes` bounds what packed tensors may unpack to.
    """
    foreign = f"{path} is not a boildown {kind}, or is damaged"
    remedy = "Use a whole file that boildown wrote."
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Check the path of the {kind}.")
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {}).get(_KEY, "{}"))
            if not isinstance(header, dict) or header.get("kind") != kind:
                raise ValueError("it lacks the header")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, ValueError, RecursionError) as error:
        raise InputError(f"{foreign}: {error}. {remedy}") from error
    upgrades = {**(upgrades or {}), version: dict}
    if header.get("version") not in list(upgrades):
        raise InputError(
            f"{path} has format version {header.get('version')}, and this boildown reads {version}. Upgrade boildown."
        )
    if header.pop("sha256", None) != _checksum(header, tensors):
        raise InputError(f"{path} is damaged: its checksum does not match. {remedy}")
    try:
        content, tensors = (header["content"], tensors) if "content" in header else _unpacked(tensors, most_bytes)
        return upgrades[header["version"]](_join(content, tensors))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{foreign}: {error!r}. {remedy}") from error


def _laid_out(
    kind: str, version: int, content: Mapping[str, Any], packed: bool, least_bytes: int
) -> tuple[dict[str, Tensor], dict[str, str]]:
    tensors: dict[str, Tensor] = {}
    header = {"kind": kind, "version": version, "content": _split(content, "", tensors)}
    if packed:
        table, values = packing.pack(tensors)
        text = _canonical([header.pop("content"), table]).encode()
        parts = {"json": zlib.compress(text, 9, -zlib.MAX_WBITS), "values": values}
        if (short := least_bytes - sum(map(len, parts.values()))) > 0:
            parts["padding"] = bytes(short)
        tensors = {name: torch.from_numpy(np.frombuffer(part, np.uint8).copy()) for name, part in parts.items()}
    header["sha256"] = _checksum(header, tensors)
    return tensors, {_KEY: _canonical(header)}


def _unpacked(tensors: Mapping[str, Tensor], most_bytes: int) -> tuple[Any, dict[str, Tensor]]:
    text, values = (tensors[name].numpy().tobytes() for name in ("json", "values"))
    content, table = json.loads(packing.inflate(text, _FREE_TEXT_BYTES + _MOST_TEXT_EXPANSION * len(text + values)))
    return content, packing.unpack(table, values, most_bytes)


def _split(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"$tensor": name}
    prefix = f"{name}/" if name else ""
    if isinstance(value, Mapping):
        return {key: _split(value[key], f"{prefix}{key}", tensors) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_split(item, f"{prefix}{i}", tensors) for i, item in enumerate(value)]
    return value


def _join(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(value, dict):
        if "$tensor" in value:
            return tensors[value["$tensor"]]
        return {key: _join(item, tensors) for key, item in value.items()}
    return [_join(item, tensors) for item in value] if isinstance(value, list) else value


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    total = hashlib.sha256(_canonical(header).encode())
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        total.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()
