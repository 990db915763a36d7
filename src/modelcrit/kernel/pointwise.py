"""The per-unit terms of WAIC and PSIS-LOO, from one pass over the log-likelihood."""

import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from modelcrit.arrays import Array
from modelcrit.base.threads import InOrder, share
from modelcrit.errors import InputError

_SPARE_BYTES = 16 << 20


class NonFiniteLoglik(InputError):
    """A log-likelihood entry is NaN or infinite."""

    group: str | None = None  # its label, where the units are groups

    def __init__(self, chain: int, draw: int, unit: int, value: float) -> None:
        self.chain, self.draw, self.unit = int(chain), int(draw), int(unit)
        self.value = float(value)
        super().__init__(self.chain, self.draw, self.unit, self.value)

    def __str__(self) -> str:
        advice = (
            "A posterior draw cannot make an observation impossible: check that the draws belong "
            "to this model and data, and compute the density on the log scale so that it cannot "
            "underflow."
            if self.value == -math.inf
            else "Check that observation for a missing value, and that draw for a parameter at or "
            "beyond its limit, such as a scale of 0."
        )
        place = (
            f", unit {self.unit} (counting from 0)"
            if self.group is None
            else f" (counting from 0), for an observation in group {self.group!r}"
        )
        return (
            f"The log-likelihood is {self.value} at chain {self.chain}, draw {self.draw}{place}, "
            f"but every entry must be finite. {advice}"
        )


@attrs.frozen(eq=False)
class PointwiseTerms:
    """One value per unit, and `draw_totals` (chain, draw): the log-likelihood summed over units."""

    lppd: Array
    p_waic: Array
    elpd_loo: Array
    pareto_k: Array
    r_eff: Array
    ess: Array
    mcse: Array
    tail_fit: NDArray[np.int8]
    draw_totals: Array

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Join the terms of consecutive blocks of units."""
        columns: dict[str, list[Any]] = {name: [] for name in _PER_UNIT}
        totals: Any = 0.0
        for part in parts:
            for name, column in columns.items():
                column.append(getattr(part, name))
            with np.errstate(over="ignore", invalid="ignore"):
                totals = totals + part.draw_totals
        joined = {name: np.concatenate(columns.pop(name)) for name in _PER_UNIT}
        return cls(**joined, draw_totals=totals)


_PER_UNIT = [name for name in attrs.fields_dict(PointwiseTerms) if name != "draw_totals"]


def k_threshold(n_draws: int) -> float:
    """The Pareto k from which an estimate made with so many draws is unreliable."""
    return min(1 - 1 / math.log10(n_draws), 0.7)


def checked_r_eff(r_eff: ArrayLike, n_units: int) -> Array:
    """One positive relative efficiency per unit, from one for all or one for each."""
    try:
        values = np.broadcast_to(np.asarray(r_eff, dtype=float), n_units)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"r_eff must be one number, or one for each of the {n_units:,} units: {error}"
        ) from None
    valid = (values > 0) & (values < np.inf)
    if not valid.all():
        unit = valid.argmin()
        raise InputError(
            f"r_eff is {values[unit]} for unit {unit}, but must be positive and finite: it is the "
            "effective sample size over the number of draws. Use 1 for independent draws."
        )
    return values


class _OrderedSum:
    """Adds numbered arrays in their order, whichever thread delivers them first."""

    def __init__(self, size: int) -> None:
        self.total = np.zeros(size)
        self._queue, self._lock = InOrder[Array](), threading.Lock()

    def add(self, number: int, part: Array) -> None:
        with self._lock, np.errstate(over="ignore", invalid="ignore"):
            for due in self._queue.put(number, part):
                self.total += due


def pointwise_terms(
    loglik: NDArray[Any], r_eff: Array | float | None, cores: int
) -> PointwiseTerms:
    """The terms for `loglik` (chain, draw, unit), of any real type and layout.

    With `r_eff=None` each unit's is estimated from the chains. A unit's terms depend on its own
    column alone, bit for bit, and nothing depends on `cores`.
    """
    from modelcrit.kernel.compiled import buffers, ess, pareto, tiles, unit_terms

    n_chains, length, n_units = loglik.shape
    size = n_chains * length
    if size < 2:
        raise InputError(f"Criteria need at least two posterior draws, but there are {size}.")
    records = np.empty(n_units, unit_terms.RECORD)
    records["r_eff"] = np.nan if r_eff is None else checked_r_eff(r_eff, n_units)
    height = tiles.tile_height(size, n_units)
    span = height * min(max(n_units // (32 * height), 1), 8)  # the units in one task
    totals, failures = _OrderedSum(buffers.padded(size)), []

    def work(tasks: Iterator[int]) -> None:
        tile = buffers.empty(height, buffers.padded(size))
        scratch = buffers.zeros(2, buffers.padded(size))
        chains, tail = ess.chain_workspace(n_chains, length), pareto.tail_workspace(size)
        for first in tasks:
            sums = buffers.zeros(buffers.padded(size))
            for start in range(first, min(first + span, n_units), height):
                units = records[start : start + height]
                tiles.fill_tile(tile, loglik[:, :, start : start + height])
                width = unit_terms.scan_units(tile, units, sums, scratch[0], chains)
                if width < 0:
                    values = tile[~width, :size]
                    at = int(np.isfinite(values).argmin())
                    chain, draw = divmod(at, length)
                    failures.append(NonFiniteLoglik(chain, draw, start + ~width, values[at]))
                    raise failures[-1]
                tile[: len(units), :width].sort()
                unit_terms.finish_units(tile, units, size, scratch, tail)
            totals.add(first // span, sums)

    # Each thread needs a tile and some eight columns more: keep them under a tenth of the matrix.
    affordable = max(loglik.nbytes // 12, _SPARE_BYTES) // (8 * size * (height + 8))
    try:
        share(work, range(0, n_units, span), min(cores, max(affordable, 2)))
    except NonFiniteLoglik:
        raise min(failures, key=lambda failure: failure.unit) from None
    per_unit = {name: records[name].copy() for name in _PER_UNIT}
    draw_totals = totals.total[:size].reshape(n_chains, length)
    return PointwiseTerms(**per_unit, draw_totals=draw_totals)
