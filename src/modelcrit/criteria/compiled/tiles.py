"""Copying a few columns of a large array into contiguous float64 rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelcrit.arrays import Array
from modelcrit.criteria.compiled.jit import entry
from modelcrit.criteria.compiled.lanes import WIDTH, load, prefetch, store, transpose

_TILE_VALUES = 1 << 17
_ROWS_AHEAD = 16


def tile_height(n_draws: int, n_columns: int) -> int:
    """How many columns to take at a time, so that they stay in cache."""
    squares = min(_TILE_VALUES // max(n_draws, 1) // WIDTH, 32)
    return max(min(max(squares, 1) * WIDTH, n_columns), 1)


def fill_tile(tile: Array, source: NDArray[Any]) -> None:
    """Copy each column of `source` (chain, draw, column) to the start of a row of `tile`."""
    chains, length, columns = source.shape
    side_by_side = source.strides[2] == source.itemsize and source.flags.aligned
    if side_by_side and source.dtype in (np.float64, np.float32) and min(length, columns) >= WIDTH:
        source = source.view()
        source.flags.writeable = False  # one compiled version serves both kinds
        _transpose_into(tile, source)
    else:
        for chain in range(chains):
            tile[:columns, chain * length : (chain + 1) * length] = source[chain].T


@entry
def _transpose_into(tile: Array, source: NDArray[Any]) -> None:
    chains, length, columns = source.shape
    down, across = source.strides[1] // source.itemsize, tile.shape[1]
    for chain in range(chains):
        for draws in range(0, length, WIDTH):
            draw = min(draws, length - WIDTH)  # the last square overlaps the one before
            top = chain * (source.strides[0] // source.itemsize) + draw * down
            for row in range(_ROWS_AHEAD, _ROWS_AHEAD + WIDTH):
                for column in range(0, columns + WIDTH - 1, WIDTH):
                    prefetch(source, top + row * down + min(column, columns - 1))
            for square in range(0, columns, WIDTH):
                column = min(square, columns - WIDTH)
                at = top + column
                turned = transpose(
                    (
                        load(source, at),
                        load(source, at + down),
                        load(source, at + 2 * down),
                        load(source, at + 3 * down),
                        load(source, at + 4 * down),
                        load(source, at + 5 * down),
                        load(source, at + 6 * down),
                        load(source, at + 7 * down),
                    )
                )
                for row in range(WIDTH):
                    store(tile, (column + row) * across + chain * length + draw, turned[row])
