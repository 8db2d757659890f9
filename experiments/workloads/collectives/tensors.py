"""The ranks' tensors, and the check of a collective's result against NumPy."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from experiments.support.errors import InputError
from experiments.support.measurements import TensorCheck
from experiments.workloads.collectives.workload import MAX_AUTO_TENSOR_BYTES, Collective
from protocols.reduction.arithmetic import Reduction, float_limits
from protocols.reduction.data_types import ELEMENT_BYTES, NARROW_FLOATS, DataType, Operation
from protocols.wire.message import split

_MAX_SEPARATE_BYTES = 32 * 2**20
_MAX_KEPT_BYTES = 16 * 2**20  # over all ranks, of the tensors that are kept for the next run

Array = NDArray[Any]


def read_tensors(key: str, path: Path, ranks: int) -> Array:
    try:
        tensors = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{key}: {path} is not an array saved by numpy.save ({error})") from None
    if tensors.ndim != 2 or tensors.shape[0] != ranks or tensors.shape[1] == 0:
        raise InputError(f"{key}: {path} has shape {tensors.shape}; {ranks} ranks need ({ranks}, elements)")
    if tensors.dtype.name not in (known := [name for name in get_args(DataType) if name not in NARROW_FLOATS]):
        raise InputError(f"{key}: {path} holds {tensors.dtype}; save it as one of {', '.join(known)}")
    return tensors


def prepare_tensors(entry: Collective, inputs: Array | None, seed: int) -> tuple[int, int, "Tensors | None"]:
    """Returns the size of the whole tensor and of an element, and the tensors if they are to be carried."""
    ranks = len(entry.ranks or ())
    root = (entry.ranks or []).index(entry.root) if entry.root else 0
    if inputs is None:
        dtype, size = entry.dtype or "float32", entry.size or 0
        element = ELEMENT_BYTES[dtype]
        if not size or not (size * ranks <= MAX_AUTO_TENSOR_BYTES if entry.tensors == "auto" else entry.tensors):
            return size, element, None
        make = _random_kept if size * ranks <= _MAX_KEPT_BYTES else _random
        elements = size // element
        return elements * element, element, make(entry.kind, entry.op, dtype, seed, ranks, elements, root)
    reduction = Reduction(entry.op, entry.dtype or inputs.dtype.name, ranks)
    inputs = inputs.astype(reduction.dtype, copy=False)
    if entry.kind == "all-gather":  # a rank sends only its own block of this
        inputs = np.broadcast_to(inputs.reshape(-1), (ranks, inputs.size))
    return inputs[0].nbytes, inputs.itemsize, Tensors(entry.kind, inputs, reduction, root)


def _random(kind: str, op: Operation, dtype: str, seed: int, ranks: int, elements: int, root: int) -> "Tensors":
    reduction = Reduction(op, dtype, ranks)
    if kind == "all-to-all" and elements * ELEMENT_BYTES[dtype] * ranks > _MAX_SEPARATE_BYTES:
        # Nothing is computed from these, so each rank's tensor can be the one before it, shifted by an element.
        pool = random_tensors(seed, 1, elements + ranks - 1, reduction.dtype)[0]
        inputs = np.lib.stride_tricks.sliding_window_view(pool, elements)
    else:
        inputs = random_tensors(seed, ranks, elements, reduction.dtype)
    return Tensors(kind, inputs, reduction, root)


_random_kept = lru_cache(maxsize=1)(_random)  # a study's runs mostly have the same tensors, and none changes them


def random_tensors(seed: int, ranks: int, elements: int, dtype: np.dtype[Any]) -> Array:
    generator = np.random.default_rng(seed)
    if dtype.kind == "i":
        largest = 2**20 if dtype.itemsize > 1 else max(1, 127 // ranks)
        return generator.integers(-largest, largest, (ranks, elements), dtype=dtype.type, endpoint=dtype.itemsize == 1)
    precision = np.float64 if dtype.itemsize == 8 else np.float32
    return (generator.random((ranks, elements), dtype=precision) * 2 - 1).astype(dtype, copy=False)


class Tensors:
    def __init__(self, collective: str, inputs: Array, reduction: Reduction, root: int) -> None:
        self.collective = collective
        self.reduction = reduction
        self.root = root
        self.dtype = reduction.dtype
        self._blocks = split(0, inputs[0].nbytes, len(inputs), self.dtype.itemsize)
        self._array = inputs if collective == "all-to-all" else None  # which is checked by its columns
        self._rows = [] if collective == "all-to-all" else [row.tobytes() for row in inputs]
        if collective == "all-gather":
            self._rows = [
                bytes(begin) + row[begin:end] for row, (begin, end) in zip(self._rows, self._blocks, strict=True)
            ]
        if collective in ("allreduce", "reduce", "reduce-scatter"):
            with np.errstate(over="ignore", invalid="ignore"):
                self._exact, self._expected, self._tolerance = self._reduced(inputs)

    def input_of(self, rank: int) -> bytes:
        row: bytes = self._rows[rank] if self._array is None else self._array[rank].tobytes()
        return row

    def _reduced(self, inputs: Array) -> tuple[Array, Array, Array | None]:
        """Returns the result in float64, the one to expect, and how far a float sum may be from it."""
        operation = self.reduction.operation
        if operation in ("min", "max"):
            extreme = (inputs.min(axis=0) if operation == "min" else inputs.max(axis=0)).astype(np.float64)
            return extreme, extreme, None
        divisor = len(inputs) if operation == "avg" else 1
        exact = inputs.sum(axis=0, dtype=np.float64) / divisor
        if self.dtype.kind == "i":
            return exact, inputs.sum(axis=0, dtype=self.dtype.type), None
        # In any order, n - 1 additions err by at most about (n - 1) * eps/2 * sum|x|.
        # The rest covers NumPy's own sum and the division.
        limits = float_limits(self.dtype)
        magnitude = np.abs(inputs).sum(axis=0, dtype=np.float64)
        return exact, exact, len(inputs) * float(limits.eps) * magnitude / divisor + float(limits.smallest_subnormal)

    def check(self, results: Iterable[bytes]) -> TensorCheck:
        """Takes the ranks' results in turn, so that they need not all be in memory."""
        outputs, ranks = iter(results), len(self._blocks)
        expected: Iterable[bytes]
        match self.collective:
            case "allreduce":
                return self._check_reduction(next(outputs), outputs)
            case "reduce":
                return self._check_reduction(next(islice(outputs, self.root, None)), [])
            case "reduce-scatter":
                return self._check_reduction(b"".join(outputs), [])
            case "all-to-all" if (array := self._array) is not None:
                size = array.itemsize
                expected = (array[:, begin // size : end // size].tobytes() for begin, end in self._blocks)
            case "all-gather":
                blocks = zip(self._rows, self._blocks, strict=True)
                expected = [b"".join(row[begin:end] for row, (begin, end) in blocks)] * ranks
            case "broadcast":
                expected = [self._rows[self.root]] * ranks
            case unknown:
                raise ValueError(f"there is no check for the result of {unknown}")
        pairs = zip(outputs, expected, strict=True)
        return TensorCheck(sum(int(np.count_nonzero(self._bits(got) != self._bits(wanted))) for got, wanted in pairs))

    def _bits(self, data: bytes) -> Array:
        return np.frombuffer(data, f"u{self.dtype.itemsize}")

    def _check_reduction(self, output: bytes, copies: Iterable[bytes]) -> TensorCheck:
        """Counts as wrong the elements that differ from NumPy's, or that differ in any bit between two ranks."""
        with np.errstate(over="ignore", invalid="ignore"):
            got = np.frombuffer(output, self.dtype).astype(np.float64)
            right = (got == self._expected) | (np.isnan(got) & np.isnan(self._expected))
            errors = np.abs(got - self._exact)
            if self._tolerance is not None:
                right |= (errors <= self._tolerance) & np.isfinite(self._exact)
            for copy in copies:
                right &= self._bits(copy) == self._bits(output)
            finite = np.isfinite(errors)
            norm = float(np.sqrt(np.square(self._exact[finite]).sum()))
            relative = float(np.sqrt(np.square(errors[finite]).sum())) / norm if norm else 0.0
        return TensorCheck(int(np.count_nonzero(~right)), float(errors[finite].max(initial=0)), relative)

    def as_array(self, outputs: list[bytes]) -> Array:
        """Returns a row for each rank that holds a result. The narrow floats, which .npy lacks, become float32."""
        rows = np.stack([np.frombuffer(output, self.dtype) for output in outputs if output])
        return rows if self.dtype.type.__module__ == "numpy" else rows.astype(np.float32)
