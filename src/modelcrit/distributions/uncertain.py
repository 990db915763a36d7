"""The term of a record measured with error: the log of the integral of two densities' product."""

from typing import Any

import numpy as np
from scipy import special

from modelcrit.arrays import Array, IntArray
from modelcrit.distributions.families.family import Family
from modelcrit.distributions.families.special import Values, gauss_legendre, log_sum_exp
from modelcrit.model.parameter import quantiles

STEP = 0.25
SCORES = np.arange(-36, 37) * STEP
WEIGHTS = STEP * np.exp(-(SCORES**2) / 2) / np.sqrt(2 * np.pi)
TOLERANCE = 1e-10
MOST_HALVINGS = 120
MOST_PANELS = 400  # for one parameter vector at one time; more means that only rounding is left
ROWS_AT_ONCE = 256


class UncertainRecord:
    """Integrates a family's density against the record's own, for batches of parameters."""

    def __init__(self, error: Any) -> None:
        self._error = error
        upper_quantile = error.iccdf if hasattr(error, "iccdf") else error.isf
        tail = special.ndtr(-np.abs(SCORES))
        self._ends = np.array(error.support(), dtype=float)
        with np.errstate(all="ignore"):
            self._nodes = np.where(SCORES < 0, quantiles(error, tail), upper_quantile(tail))
        middle = len(SCORES) // 2
        reach = (self._nodes[middle + 4] - self._nodes[middle - 4]) * 8.0 ** np.arange(1, 16)
        cuts = [self._nodes[middle % 6 :: 6], self._nodes[middle] + [reach, -reach], self._ends]
        inside = np.clip(np.concatenate(cuts, axis=None), *self._ends)
        self._cuts = np.unique(inside[np.isfinite(inside)])

    def term(self, family: Family, *theta: Array) -> Array:
        """Each parameter is a column with m rows. Returns (m,)."""
        # The trapezoid rule in the record's normal scores converges geometrically where the
        # family's density is smooth on their scale, so the rule with every other node checks it.
        heights = family.logpdf(self._nodes, *theta)
        top = heights.max(axis=1)
        terms = np.exp(heights - top[:, None]) * WEIGHTS
        total = terms.sum(axis=1)
        error = np.abs(2 * terms[:, ::2].sum(axis=1) - total) + terms[:, 0] + terms[:, -1]
        values: Array = top + np.log(total)
        hard = np.flatnonzero(~(error < 5 * TOLERANCE * total))
        for start in range(0, len(hard), ROWS_AT_ONCE):
            rows = hard[start : start + ROWS_AT_ONCE]
            values[rows] = self._adaptive(family, *(column[rows] for column in theta))
        return values

    def _adaptive(self, family: Family, *theta: Array) -> Array:
        """Halves panels until each is exact enough or too small to count."""
        row, low, high = self._first_panels(family, *theta)
        total = np.full(len(theta[0]), -np.inf)
        for halvings in range(MOST_HALVINGS + 1):
            value, error = self._panels(family, low, high, *(column[row] for column in theta))
            so_far = total.copy()
            np.logaddexp.at(so_far, row, value)
            middle = low / 2 + high / 2
            # Far out, the logs themselves have fewer digits after the point.
            allowed = so_far + np.log(TOLERANCE + 1e-14 * np.abs(so_far))
            split = (error > allowed[row]) & (low < middle) & (middle < high)
            split &= (np.bincount(row)[row] < MOST_PANELS) & (halvings < MOST_HALVINGS)
            np.logaddexp.at(total, row[~split], value[~split])
            if not split.any():
                break
            row, middle = np.tile(row[split], 2), middle[split]
            low, high = np.append(low[split], middle), np.append(middle, high[split])
        return total

    def _first_panels(self, family: Family, *theta: Array) -> tuple[IntArray, Array, Array]:
        """Cut at the record's quantiles and beyond, within both supports, where it may matter."""
        ends: Values = family.range
        if family.moving:
            ends = family.law.quantile(np.array([0.0, 1]), np.array([1.0, 0]), *theta).T[:, :, None]
        cuts = np.clip(np.tile(self._cuts, (len(theta[0]), 1)), *ends)
        mass = family.log_interval(cuts[:, :-1], cuts[:, 1:], *theta)
        height = self._error.logpdf(cuts)
        least = np.nan_to_num(mass + np.minimum(height[:, :-1], height[:, 1:]), nan=-np.inf)
        most = mass + np.maximum(height[:, :-1], height[:, 1:])
        negligible = (most < least.max(axis=1, keepdims=True) - 35) & (most > -np.inf)
        row, at = np.nonzero((cuts[:, :-1] < cuts[:, 1:]) & (mass > -np.inf) & ~negligible)
        return row, cuts[row, at], cuts[row, at + 1]

    def _panels(
        self, family: Family, low: Array, high: Array, *theta: Array
    ) -> tuple[Array, Array]:
        """The logs of each panel's integral and of its error.

        The integral is the family's exact mass times a weighted mean of the record's density, so
        that no spike or pole of the family's density can slip between the nodes.
        """
        (rough_nodes, rough_weights), (nodes, weights) = gauss_legendre(7), gauss_legendre(12)
        width = high - low
        x = low[:, None] + width[:, None] * np.concatenate([nodes, rough_nodes, [1e-9, 1 - 1e-9]])
        record = np.clip(np.nan_to_num(self._error.logpdf(x), nan=-np.inf), -1e300, 700)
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
        error = disagreement - missed * np.expm1(record.min(axis=1) - highest)
        # Where the two densities fall steeply towards each other, only the plain rule makes sense,
        # and their product may hide between the nodes.
        steep = mean < highest - 20
        value = mean + np.where(steep, plain_mass, mass)
        return np.fmax(value, -np.inf), mass + highest + np.log(np.where(steep, 1, error))
