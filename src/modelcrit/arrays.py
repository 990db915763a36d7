"""Array types, and the one way to keep an array safe from later edits."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]


def frozen(values: ArrayLike, dtype: DTypeLike | None = np.float64) -> NDArray[Any]:
    """A read-only copy, so that no cached result can go stale."""
    copy = np.array(values, dtype=dtype, order="C")
    copy.flags.writeable = False
    return copy
