"""Read a pickle of plain values and numeric arrays without calling anything that it names."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError


class _Type:
    """Stands in for numpy.dtype, and admits numbers only: an object array would hold raw pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "buif":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for numpy.ndarray."""

    def __init__(self, *_: object) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran, raw = state
        self.array = _from_buffer(raw, kind, shape, "F" if fortran else "C")

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return self.array


def _from_buffer(raw: str | bytes, kind: _Type, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(_bytes(raw), kind.dtype).reshape(shape, order=order)


def _bytes(text: str | bytes, *_: object) -> bytes:
    return text.encode("latin1") if isinstance(text, str) else text


_STAND_INS = {
    ("numpy", "dtype"): _Type,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _bytes,
}


def load_plain(path: Path, shown: str) -> Any:
    """Arrays come back as objects that `np.asarray` accepts."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (found := _STAND_INS.get((module.replace("numpy._core", "numpy.core"), name))) is None:
                raise InputError(
                    f"{shown} asks to run {module}.{name}, which data has no need of. "
                    "It was not run. Fetch the file again from its source."
                )
            return found

    with path.open("rb") as file:
        try:
            return Unpickler(file, encoding="latin1").load()
        except (TypeError, AttributeError, IndexError) as error:
            raise pickle.UnpicklingError(f"{shown} is malformed: {error}") from error
