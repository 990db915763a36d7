"""Reads arrays that are mapped from disk without letting their pages pile up in memory."""

import mmap
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from modelcrit.base import memory

MAPPED_AT_ONCE = 2**21  # touching one byte may map up to so many around it
SCATTERED_READS = 16  # between drops of the pages
RUN_BYTES = 2**15  # scattered reads of this length go nearly as fast as one long read


def mapping_of(array: Any) -> mmap.mmap | None:
    """The shared file mapping behind an array, if there is one."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return None if array.mode == "c" else array.base  # "c" holds edits in its pages
        array = array.base
    return None


def advise(array: Any, advice: str, by_row: bool = False) -> None:
    """Tells the system how the pages under this part of a mapping, or under each row, will be used."""
    mapping = mapping_of(array)
    if mapping is None or not hasattr(mmap, advice) or not array.size:
        return
    leading = array.shape[:-1] if by_row else ()
    origin = np.frombuffer(mapping, np.uint8).ctypes.data
    low, high = (address - origin for address in byte_bounds(array[(0,) * len(leading)]))
    margin = MAPPED_AT_ONCE * (advice == "MADV_DONTNEED")
    shifts = np.tensordot(np.array(array.strides[: len(leading)], int), np.indices(leading), 1)
    for shift in np.ravel(shifts).tolist():
        start = max(low + shift - margin, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        mapping.madvise(getattr(mmap, advice), start, high + shift + margin - start)


def lies_by_draws(array: Any) -> bool:
    """Whether each draw's units are side by side."""
    return bool(abs(array.strides[-1]) < abs(array.strides[-2]))


def read_piece(array: Any, key: tuple[slice, ...]) -> Any:
    """`array[key]`. A mapped file's pages count as resident until they are dropped, so it is copied."""
    if mapping_of(array) is None:
        return array[key]
    stored = np.asarray(array)[key]
    piece = np.empty_like(stored)
    parts: list[tuple[Any, ...]] = [(...,)]
    if lies_by_draws(array) and stored.shape[-1] < array.shape[-1]:
        # Ask for all the runs at once, or each would wait for the disk, and read far beyond itself.
        advise(stored, "MADV_WILLNEED", by_row=True)
        draws = memory.spans(stored.shape[-2], SCATTERED_READS)
        parts = [(*chain, span) for chain in np.ndindex(stored.shape[:-2]) for span in draws]
    for part in parts:
        piece[part] = stored[part]
        advise(stored[part], "MADV_DONTNEED")
    return piece
