"""What the benchmarks need to write datasets of their own."""

import numpy as np


def idx_header(shape: tuple[int, ...], dtype: str = "u1") -> bytes:
    return bytes([0, 0, {"u1": 8, ">i4": 12}[dtype], len(shape)]) + np.array(shape, ">u4").tobytes()
