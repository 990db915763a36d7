"""A log_likelihood group as one (chain, draw, unit) array that is read only when sliced."""

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import modelcrit as mc
from modelcrit_arviz.traces import SAMPLE_DIMS

_FILE_LOCK = threading.Lock()  # one thread must not close a file that another is reading
_SPOT_UNITS = 64


class LazyLoglik:
    """Variables one after another, each flattened in C order.

    Args:
        arrays: The DataArrays as they are stored: transposing one on disk makes reading it slow.
        unit_dims: The order of each one's dimensions, other than chain and draw.
        file: An open netCDF file that they come from. It is kept closed between reads, so that it
            can be replaced.
    """

    def __init__(self, arrays: Sequence[Any], unit_dims: Sequence[Sequence[str]], file: Any) -> None:
        self._arrays, self._unit_dims, self._file = arrays, unit_dims, file
        pairs = zip(arrays, unit_dims, strict=True)
        sizes = [math.prod(array.sizes[dim] for dim in dims) for array, dims in pairs]
        self._starts = np.cumsum([0, *sizes]).tolist()
        self.shape = (arrays[0].sizes.get("chain", 1), arrays[0].sizes["draw"], sum(sizes))
        largest = int(np.argmax(sizes))
        self.chunks = _chunks(arrays[largest], unit_dims[largest])
        self._spots = self._spot_values()

    def __getitem__(self, key: tuple[slice, slice, slice]) -> NDArray[Any]:
        chains, draws, units = key
        start, stop, _ = units.indices(self.shape[2])
        if not (chains.start or draws.start or start):
            self._check_unchanged()
        return self._read(chains, draws, start, stop)

    def _read(self, chains: slice, draws: slice, start: int, stop: int) -> NDArray[Any]:
        pieces: list[NDArray[Any]] = []
        with self._opened():
            for array, dims, first, last in zip(self._arrays, self._unit_dims, self._starts, self._starts[1:], strict=False):
                if start < last and first < stop:
                    part = array.isel(chain=chains, draw=draws, missing_dims="ignore")
                    pieces += _flat_range(part, dims, max(start, first) - first, min(stop, last) - first)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=2)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[None]:
        if self._file is None:
            yield
        else:
            with _FILE_LOCK, contextlib.closing(self._file):
                yield

    def _spot_values(self) -> bytes:
        """A few values of each variable. Dask's are a recipe, and too dear to sample."""
        if any(array.chunks for array in self._arrays):
            return b""
        ends = zip(self._starts, self._starts[1:], strict=False)
        last = slice(-1, None)
        return b"".join(self._read(last, last, a, min(a + _SPOT_UNITS, b)).tobytes() for a, b in ends)

    def _check_unchanged(self) -> None:
        try:
            same = self._spot_values() == self._spots
        except (OSError, KeyError, IndexError, ValueError):
            same = False
        if not same:
            raise mc.InputError(
                "The log-likelihood was changed or removed after the analysis was made; it is too "
                "large to have been copied. Call from_arviz again."
            )


def _flat_range(array: Any, dims: Sequence[str], start: int, stop: int) -> list[NDArray[Any]]:
    """The (chain, draw, k) pieces that make up a range of the flattened `dims`, and no more."""
    if dims:
        row = math.prod(array.sizes[dim] for dim in dims[1:])
        if start % row or stop % row:
            at = start // row if start % row else stop // row  # a row that is wanted in part
            low, high = max(start, at * row), min(stop, (at + 1) * row)
            before = _flat_range(array, dims, start, low) if start < low else []
            inside = _flat_range(array.isel({dims[0]: at}), dims[1:], low - at * row, high - at * row)
            return before + inside + (_flat_range(array, dims, high, stop) if high < stop else [])
        array = array.isel({dims[0]: slice(start // row, stop // row)})
    loaded = array.variable.compute().set_dims([*SAMPLE_DIMS, *dims]).values
    return [loaded.reshape(*loaded.shape[:2], stop - start)]


def _chunks(array: Any, dims: Sequence[str]) -> tuple[int, int, int] | None:
    """The chains, draws and flat units that one stored chunk reaches over."""
    lengths = array.chunksizes or array.encoding.get("preferred_chunks")
    if not lengths:
        return None
    chains, draws, rows = (int(np.max(lengths.get(dim, 1))) for dim in [*SAMPLE_DIMS, *dims, ""][:3])
    return chains, draws, rows * math.prod(array.sizes[dim] for dim in dims[1:])
