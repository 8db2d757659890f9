"""The arithmetic of a reduction, on the bytes that packets carry."""

from typing import Any

import numpy as np

from protocols.reduction.data_types import NARROW_FLOATS, Operation

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "avg": np.add, "min": np.minimum, "max": np.maximum}


def numpy_type(name: str) -> np.dtype[Any]:
    if name in NARROW_FLOATS:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, NARROW_FLOATS[name]))  # type: ignore[no-any-return]
    return np.dtype(name).newbyteorder("<")


def float_limits(dtype: np.dtype[Any]) -> "np.finfo[Any]":
    if dtype.type.__module__ == "numpy":
        return np.finfo(dtype)
    import ml_dtypes  # takes most of a second, so only its own types wait for it

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


class Reduction:
    def __init__(self, operation: Operation, dtype: str, ranks: int) -> None:
        self.operation = operation
        self.dtype = numpy_type(dtype)
        self.ranks = ranks

    @np.errstate(over="ignore", invalid="ignore")  # overflow shows in the result, where its check reports it
    def combine(self, parts: list[bytes], complete: bool) -> bytes:
        """Reduces `parts` in order, rounding at each step. `complete` says that they hold every rank's data."""
        total = np.frombuffer(parts[0], self.dtype)
        for part in parts[1:]:
            total = _UFUNCS[self.operation](total, np.frombuffer(part, self.dtype))
        if complete and self.operation == "avg":
            total = (total.astype(np.float64) / self.ranks).astype(self.dtype)
        return total.tobytes()
