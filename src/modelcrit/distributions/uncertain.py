"""The term of a record measured with error: the log of the integral of two densities' product."""

import itertools
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special

from modelcrit.arrays import Array, IntArray
from modelcrit.base import memory
from modelcrit.base.distribution_objects import quantiles
from modelcrit.base.logspace import log_sum_exp
from modelcrit.distributions.families.family import Family
from modelcrit.distributions.families.special import Values, gauss_legendre
from modelcrit.distributions.gauss_rules import ORDERS, gauss_rules

STEPS = (1 / 4, 1 / 16, 1 / 64)  # of the trapezoid rules, in a record's normal scores
LAST_SCORE = 9
TOLERANCE = 1e-10
GAUSS_TOLERANCE = 1e-8  # of the rougher rule; the error of the finer is about its 1.5th power
CORNER_STEP = 1 / 256  # resolves a corner in a record's density to about 1e-10
END_SCORE = 7  # the support must reach so far, which leaves out 1e-12
FAMILY_CUTS = np.array([-8.0, -5, -2, 0, 2, 5, 8])  # in the family's normal scores
MOST_ROUNDS = 120
MOST_PANELS = 400  # for one parameter vector at one time; more means that only rounding is left
NODES_AT_ONCE = 2**15
ROWS_AT_ONCE = 256


@cache
def _trapezoid(step: float) -> tuple[Array, Array]:
    """The scores, and as columns the weights of the rule and of four measures of its error.

    The rule converges geometrically for a smooth integrand. It has converged if the integrand has
    no wave near the highest frequency that the nodes can show, and vanishes at both ends.
    """
    k = np.arange(-LAST_SCORE / step, LAST_SCORE / step + 1)
    weights = step * np.exp(-((k * step) ** 2) / 2) / np.sqrt(2 * np.pi)
    phase = 0.94 * np.pi * k
    patterns = [np.ones(len(k)), np.cos(phase), np.sin(phase), k == k[0], k == k[-1]]
    return k * step, weights[:, None] * np.column_stack(patterns)


@cache
def _to_ends(order: int) -> Array:
    """(order, 2): carries the polynomial through a Gauss rule's nodes on to both ends."""
    basis = np.polynomial.legendre.legvander
    inner, ends = (basis(x, order - 1) for x in (2 * gauss_legendre(order)[0] - 1, [-1.0, 1.0]))
    return np.asarray(np.linalg.solve(inner.T, ends.T), dtype=float)


def _densities(family: Family, nodes: Array, *theta: Array) -> Iterator[tuple[Any, Array, Array]]:
    """For each tile of (m, k): its place, the greatest log density, and the densities over that.

    The nodes are (k, nodes), and each parameter is (m, 1) or (m, k).
    """
    rows, width = len(theta[0]), max(NODES_AT_ONCE // nodes.shape[1], 1)
    height = max(width // len(nodes), 1)
    for i, j in itertools.product(range(0, rows, height), range(0, len(nodes), width)):
        down, across = slice(i, i + height), slice(j, j + width)
        columns = (c[down, across if c.shape[1] > 1 else np.s_[:], None] for c in theta)
        logs = family.logpdf(nodes[across], *columns)
        top = logs.max(axis=-1)
        yield (down, across), top, np.exp(logs - top[..., None])


def _by_gauss(family: Family, nodes: Array, weights: Array, *theta: Array) -> Array:
    """The (m, k) terms, with NaN where the rules disagree or an end of the record is impossible."""
    values = np.empty((len(theta[0]), len(nodes)))
    for tile, top, densities in _densities(family, nodes, *theta):
        fine, rough = (
            np.einsum("mkn,kn->mk", densities[..., rule], weights[tile[1], rule])
            for rule in (np.s_[: ORDERS[0]], np.s_[ORDERS[0] : sum(ORDERS)])
        )
        settled = np.abs(fine - rough) < GAUSS_TOLERANCE * fine
        settled &= (densities[..., -2] > 0) & (densities[..., -1] > 0)
        values[tile] = np.where(settled, top + np.log(fine), np.nan)
    return values


def _by_trapezoid(family: Family, nodes: Array, step: float, *theta: Array) -> Array:
    """The (m, k) terms, with NaN where the rule is in doubt."""
    values = np.empty((len(theta[0]), len(nodes)))
    for tile, top, densities in _densities(family, nodes, *theta):
        sums = densities @ _trapezoid(step)[1]
        settled = np.abs(sums[..., 1:]).sum(axis=-1) < 5 * TOLERANCE * sums[..., 0]
        values[tile] = np.where(settled, top + np.log(sums[..., 0]), np.nan)
    return values


class UncertainRecords:
    """Integrates a family's density against each record's own, for batches of parameters."""

    def __init__(self, errors: Iterable[Any]) -> None:
        self._records = [_Record(error) for error in errors]
        self._nodes = np.array([record.nodes(STEPS[0]) for record in self._records])

    def __len__(self) -> int:
        return len(self._records)

    def terms(self, family: Family, *theta: Array) -> Array:
        """Each parameter is (m, 1), or (m, records) if it varies. Returns (m, records)."""
        values = np.full((len(theta[0]), len(self)), np.nan)
        usable, nodes, weights = self._gauss
        if len(usable) and family.source is None:  # SciPy's may have corners between the nodes
            own = (column if column.shape[1] == 1 else column[:, usable] for column in theta)
            values[:, usable] = _by_gauss(family, nodes, weights, *own)
        theta = tuple(np.broadcast_to(column, values.shape) for column in theta)
        left, owners = np.nonzero(np.isnan(values))
        for span in memory.spans(len(left), NODES_AT_ONCE // self._nodes.shape[1]):
            row, owner = left[span], owners[span]
            pairs = (column[row, owner][None] for column in theta)
            values[row, owner] = _by_trapezoid(family, self._nodes[owner], STEPS[0], *pairs)[0]
        hard = np.isnan(values)
        for j in np.flatnonzero(hard.any(axis=0)):
            rows = hard[:, j]
            values[rows, j] = self._records[j].refined(family, *(c[rows, j, None] for c in theta))
        owners, left = np.nonzero(np.isnan(values.T))
        for start in range(0, len(left), ROWS_AT_ONCE):
            owner, row = owners[start : start + ROWS_AT_ONCE], left[start : start + ROWS_AT_ONCE]
            values[row, owner] = self._adaptive(
                family, owner, *(c[row, owner, None] for c in theta)
            )
        return values

    @cached_property
    def _gauss(self) -> tuple[IntArray, Array, Array]:
        """The records that have Gaussian rules; their nodes, then their two ends; and the weights."""
        scores, weights = _trapezoid(STEPS[0])
        nodes, weights = gauss_rules(self._nodes, weights[:, 0])
        # The densities with corners are nearly all bounded, and a fine grid is dear.
        for j in np.flatnonzero(np.isnan(weights[:, 0])):
            if np.isfinite((record := self._records[j]).error.support()).all():
                fine = record.nodes(CORNER_STEP)[None], _trapezoid(CORNER_STEP)[1][:, 0]
                nodes[j], weights[j] = gauss_rules(*fine)
        usable = np.flatnonzero(~np.isnan(weights[:, 0]))
        ends = self._nodes[:, np.abs(scores) == END_SCORE]
        return usable, np.hstack([nodes, ends])[usable], weights[usable]

    @cached_property
    def at_zero(self) -> Array:
        """Each record's log density at 0."""
        return self._record_logpdf(np.arange(len(self)), np.zeros((len(self), 1)))[:, 0]

    @cached_property
    def _cuts(self) -> Array:
        """A row for each record, made equally long by repeating its last cut."""
        rows = [record.cuts() for record in self._records]
        longest = max(map(len, rows))
        return np.array([np.pad(row, (0, longest - len(row)), mode="edge") for row in rows])

    @cached_property
    def _shared(self) -> tuple[Any, list[str], Array] | None:
        """If all records are one of SciPy's distributions: it, its keywords, and their arguments.

        One call then does for all, and SciPy's cost is mostly per call.
        """
        from scipy import stats

        errors = [record.error for record in self._records]
        if not all(isinstance(error, stats.distributions.rv_frozen) for error in errors):
            return None
        first = errors[0]
        distribution = getattr(stats, first.dist.name, None)
        forms = {(type(error.dist), len(error.args), *error.kwds) for error in errors}
        if forms != {(type(distribution), len(first.args), *first.kwds)}:
            return None
        arguments = [np.hstack([[], *error.args, *error.kwds.values()]) for error in errors]
        return distribution, list(first.kwds), np.array(arguments)

    def _record_logpdf(self, owner: IntArray, x: Array) -> Array:
        """Each row of `x` under the density of the record that owns it."""
        if self._shared is not None:
            distribution, names, arguments = self._shared
            columns = arguments[owner].T[:, :, None]
            first = len(columns) - len(names)
            keywords = dict(zip(names, columns[first:], strict=True))
            return np.asarray(distribution.logpdf(x, *columns[:first], **keywords))
        values = np.empty_like(x)
        for j in np.unique(owner):
            rows = owner == j
            values[rows] = self._records[j].error.logpdf(x[rows])
        return values

    def _adaptive(self, family: Family, owner: IntArray, *theta: Array) -> Array:
        """For one record to each row, splits panels until each is exact or too small to count."""
        row, low, high = self._first_panels(family, owner, *theta)
        total = np.full(len(theta[0]), -np.inf)
        for round_ in range(MOST_ROUNDS + 1):
            value, error = self._panels(
                family, owner[row], low, high, *(column[row] for column in theta)
            )
            so_far = total.copy()
            np.logaddexp.at(so_far, row, value)
            middle = low / 2 + high / 2
            # Far out, the logs themselves have fewer digits after the point.
            allowed = so_far + np.log(TOLERANCE + 1e-14 * np.abs(so_far))
            split = (error > allowed[row]) & (low < middle) & (middle < high)
            split &= (np.bincount(row)[row] < MOST_PANELS) & (round_ < MOST_ROUNDS)
            np.logaddexp.at(total, row[~split], value[~split])
            if not split.any():
                break
            # With few panels, the time goes to each round's fixed cost, so take fewer rounds.
            pieces = 8 if np.count_nonzero(split) < 64 else 2
            cuts = np.linspace(low[split], high[split], pieces + 1)
            row, low, high = np.tile(row[split], pieces), cuts[:-1].ravel(), cuts[1:].ravel()
        return total

    def _first_panels(
        self, family: Family, owner: IntArray, *theta: Array
    ) -> tuple[IntArray, Array, Array]:
        """Cut at the record's quantiles and beyond, within both supports, where it may matter."""
        ends: Values = family.range
        if family.moving:
            ends = family.law.quantile(np.array([0.0, 1]), np.array([1.0, 0]), *theta).T[:, :, None]
        cuts = self._cuts[owner]
        if family.source is None:  # SciPy may have to search for each quantile
            # A family far narrower than the record would otherwise take many rounds to find.
            own = family.law.quantile(special.ndtr(FAMILY_CUTS), special.ndtr(-FAMILY_CUTS), *theta)
            cuts = np.sort(np.hstack([cuts, np.fmin(np.fmax(own, cuts[:, :1]), cuts[:, -1:])]))
        cuts = np.clip(cuts, *ends)
        mass = family.log_interval(cuts[:, :-1], cuts[:, 1:], *theta)
        height = self._record_logpdf(owner, cuts)
        least = np.nan_to_num(mass + np.minimum(height[:, :-1], height[:, 1:]), nan=-np.inf)
        most = mass + np.maximum(height[:, :-1], height[:, 1:])
        negligible = (most < least.max(axis=1, keepdims=True) - 35) & (most > -np.inf)
        row, at = np.nonzero((cuts[:, :-1] < cuts[:, 1:]) & (mass > -np.inf) & ~negligible)
        return row, cuts[row, at], cuts[row, at + 1]

    def _panels(
        self, family: Family, owner: IntArray, low: Array, high: Array, *theta: Array
    ) -> tuple[Array, Array]:
        """The logs of each panel's integral and of its error.

        The integral is the family's exact mass times a weighted mean of the record's density, so
        that no spike or pole of the family's density can slip between the nodes.
        """
        (rough_nodes, rough_weights), (nodes, weights) = gauss_legendre(7), gauss_legendre(12)
        width = high - low
        x = low[:, None] + width[:, None] * np.concatenate([nodes, rough_nodes, [1e-9, 1 - 1e-9]])
        record = np.clip(np.nan_to_num(self._record_logpdf(owner, x), nan=-np.inf), -1e300, 700)
        model = np.clip(family.logpdf(x[:, :-2], *theta), -1e300, 1e300)
        model += np.log(np.concatenate([weights, rough_weights]))
        mass = family.log_interval(low, high, *(column[:, 0] for column in theta))
        model -= (top := model.max(axis=1, keepdims=True))
        fine, rough = slice(len(nodes)), slice(len(nodes), len(nodes) + len(rough_nodes))
        seen = log_sum_exp(model[:, fine])
        mean = log_sum_exp(model[:, fine] + record[:, fine]) - seen
        rough_mean = log_sum_exp(model[:, rough] + record[:, rough]) - log_sum_exp(model[:, rough])
        highest = record.max(axis=1)
        plain_mass = seen + top[:, 0] + np.log(width)
        missed = np.minimum(np.abs(np.expm1(plain_mass - mass)), 1)
        disagreement = np.abs(np.exp(mean - highest) - np.exp(rough_mean - highest))
        # A corner of the record's density may lie between an end and the outermost node.
        heights = np.exp(record - highest[:, None])
        corners = np.abs(heights[:, fine] @ _to_ends(len(nodes)) - heights[:, -2:])
        corners *= np.exp(model[:, [0, len(nodes) - 1]] - seen[:, None])
        error = disagreement + corners.sum(axis=1) - missed * np.expm1(record.min(axis=1) - highest)
        # Where the two densities fall steeply towards each other, only the plain rule makes sense,
        # and their product may hide between the nodes.
        steep = mean < highest - 20
        value = mean + np.where(steep, plain_mass, mass)
        return np.fmax(value, -np.inf), mass + highest + np.log(np.where(steep, 1, error))


class _Record:
    def __init__(self, error: Any) -> None:
        self.error = error
        self._nodes: dict[float, Array] = {}

    def nodes(self, step: float) -> Array:
        if step not in self._nodes:
            error, scores = self.error, _trapezoid(step)[0]
            upper_quantile = error.iccdf if hasattr(error, "iccdf") else error.isf
            tail = special.ndtr(scores[scores <= 0])
            with np.errstate(all="ignore"):
                self._nodes[step] = np.append(quantiles(error, tail), upper_quantile(tail[-2::-1]))
        return self._nodes[step]

    def cuts(self) -> Array:
        nodes, ends = self.nodes(STEPS[0]), np.array(self.error.support(), dtype=float)
        middle = len(nodes) // 2
        reach = (nodes[middle + 4] - nodes[middle - 4]) * 8.0 ** np.arange(1, 16)
        cuts = [nodes[middle % 6 :: 6], nodes[middle] + [reach, -reach], ends]
        inside = np.clip(np.concatenate(cuts, axis=None), *ends)
        return np.unique(inside[np.isfinite(inside)])

    def refined(self, family: Family, *theta: Array) -> Array:
        """By finer trapezoid rules, with NaN for the rows where those fail too."""
        values = np.full(len(theta[0]), np.nan)
        hard = np.arange(len(values))
        for step in STEPS[1:]:
            columns = (column[hard] for column in theta)
            values[hard] = _by_trapezoid(family, self.nodes(step)[None], step, *columns)[:, 0]
            if not len(hard := np.flatnonzero(np.isnan(values))):
                break
        return values
