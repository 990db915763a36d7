"""The default transform: from each parameter's bounds to the whole real line."""

import numpy as np

from modelcrit.arrays import Array, BoolArray, IntArray
from modelcrit.model.parameter import Layout


class BoundsTransform:
    """Identity, log of the distance to a bound, or logit, for each parameter that is not fixed."""

    def __init__(self, layout: Layout, within_prior: bool = False) -> None:
        self._template = layout.fixed_values
        self._free = np.flatnonzero(layout.free)
        self.n_free = len(self._free)
        self.lower, self.upper = (end[self._free] for end in layout.bounds(within_prior))
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        self._one = _indexer(has_lower != has_upper)
        self._anchor = np.where(has_lower, self.lower, self.upper)[self._one]
        self._sign = np.where(has_lower, 1.0, -1.0)[self._one]
        self._two = _indexer(has_lower & has_upper)
        self._low, self._high = self.lower[self._two], self.upper[self._two]

    @np.errstate(divide="ignore", invalid="ignore")
    def to_free(self, theta: Array, /) -> Array:
        free = np.asarray(theta, dtype=float)[..., self._free]
        free[..., self._one] = np.log(self._sign * (free[..., self._one] - self._anchor))
        if len(self._low):
            between = free[..., self._two]
            free[..., self._two] = np.log(between - self._low) - np.log(self._high - between)
        return free

    @np.errstate(over="ignore")
    def to_natural(self, free: Array, /) -> Array:
        values = np.array(free, dtype=float)
        if len(self._anchor):
            values[..., self._one] = self._anchor + self._sign * np.exp(values[..., self._one])
        if len(self._low):
            logit = values[..., self._two]
            odds = np.exp(-np.abs(logit))
            # From the nearer bound, for accuracy.
            gap = (self._high - self._low) * odds / (1 + odds)
            values[..., self._two] = np.where(logit < 0, self._low + gap, self._high - gap)
        if self.n_free == len(self._template):
            return values
        theta = np.tile(self._template, (*values.shape[:-1], 1))
        theta[..., self._free] = values
        return theta

    def log_jacobian(self, free: Array, /) -> Array:
        total: Array = free[..., self._one].sum(axis=-1)
        if len(self._low):
            size = np.abs(free[..., self._two])
            terms = np.log(self._high - self._low) - size - 2 * np.log1p(np.exp(-size))
            total = total + terms.sum(axis=-1)
        return total


def _indexer(chosen: BoolArray) -> slice | IntArray:
    """A slice if they are neighbours, which indexes several times faster."""
    where = chosen.nonzero()[0]
    together = len(where) and where[-1] - where[0] < len(where)
    return slice(int(where[0]), int(where[-1]) + 1) if together else where
