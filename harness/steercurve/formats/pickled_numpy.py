"""Stand-ins for the names in a pickled NumPy array. NumPy's own would let a file make object pointers of its bytes."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from steercurve.core.errors import InputError


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]

    def numeric(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(f"{self.byte_order}{self.code}")
        if dtype.kind not in "fiub":
            raise InputError(f"holds a NumPy array of {dtype.name}, not of real numbers; save an array of floats")
        return dtype


class _Array(np.ndarray[Any, Any]):
    def __new__(cls, *_: Any) -> Self:
        return super().__new__(cls, 0)

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, data = state
        super().__setstate__((version, shape, _Dtype.numeric(dtype), is_fortran, data))


def stand_ins() -> dict[str, Callable[..., Any]]:
    """By the name that a pickle gives. The functions are new each time, since a pickle can set their attributes."""
    inner: dict[str, Callable[..., Any]] = {
        "multiarray._reconstruct": _Array,
        "multiarray.scalar": lambda dtype, data: np.frombuffer(data, _Dtype.numeric(dtype)).item(),
        "numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, _Dtype.numeric(dtype)).reshape(
            shape, order=order
        ),
    }
    named = {f"numpy.{core}.{name}": stand_in for core in ("core", "_core") for name, stand_in in inner.items()}
    return named | {"numpy.ndarray": _Array, "numpy.dtype": _Dtype}
