"""What the optimiser is given, as plain callables, and the state of a search."""

from collections.abc import Callable, Mapping
from functools import cached_property

import attrs
import numpy as np

from modelcrit.arrays import Array, BoolArray, IntArray

Batched = Callable[[Array], Array]

TERMS_PER_CALL = 4000  # a vectorised model scores about this many terms in a call's overhead
GRADIENT_FROM = 30  # in this many dimensions a gradient beats differences, however cheap a batch
FEW_TERMS = 10  # fewer, as of a joint likelihood or a few groups, show no pattern to go by
TINY_UNITS = 1e-18  # from the usual first step, rescaling could not get down to a smaller location


@attrs.define(eq=False, slots=False, kw_only=True)
class Objective:
    """A log density in d unconstrained coordinates. Calling it gives values that are finite or -inf.

    Attributes:
        log_density: (m, d) to (m,). It may give NaN or +inf.
        terms: (m, d) to (m, k): parts that sum to the log density, such as one for each unit.
        support: (m, d) to (m, k): terms that are -inf beyond each edge, where `terms` lacks them.
        gradient: (m, d) to (m, d), if there is one.
        natural: (m, d) to the parameters as the user knows them.
        origin: The default start.
        informed: Whether the model chose every coordinate of `origin`.
        counts: How many observations each of the first terms is the sum of, if more than one.
        count_units: Gives the number of units, which may be unknown until a first evaluation.
        batch_size: How many points cost as much as one, or None to judge by the number of units.
        data: Gives the observed values, whose sizes suggest starts.
        coordinates_of: (m,) values to (m, d): each coordinate when its parameter takes each value.
        ranges: Gives the quantile function of each coordinate with two bounds or a proper prior.
        scanned: Gives the coordinates that are worth a scan each.
        expected_on_edge: The parameters whose maximum is known to lie on an edge of the support.
        rough: Whether a peak with kinks need only be placed to a part of its width.
        refusal: Makes the error to raise if no point is possible, given one that was tried.
    """

    log_density: Batched
    terms: Batched | None = None
    support: Batched | None = None
    gradient: Batched | None = None
    natural: Batched = np.asarray
    origin: Array
    informed: bool = False
    counts: IntArray | None = None
    count_units: Callable[[], int | None] = lambda: None
    batch_size: int | None = 1
    data: Callable[[], Array] = lambda: np.empty(0)
    coordinates_of: Batched | None = None
    ranges: Callable[[], Mapping[int, Batched]] = dict
    scanned: Callable[[], IntArray] = lambda: np.empty(0, np.intp)
    expected_on_edge: BoolArray = attrs.field(factory=lambda: np.array(False))
    rough: bool = False
    refusal: Callable[[Array], Exception] = lambda free: ValueError(f"No finite value near {free}.")
    calls: int = attrs.field(default=0, init=False)

    def __call__(self, points: Array) -> Array:
        self.calls += 1
        values = self.log_density(points)
        return np.where(values < np.inf, values, -np.inf)

    def at(self, point: Array) -> float:
        return float(self(point[None])[0])

    def by_unit(self, points: Array) -> Array:
        """The terms, finite or -inf. Where there are none, the whole density is the only one."""
        terms = self.log_density(points)[:, None] if self.terms is None else self.terms(points)
        return terms if terms.max() < np.inf else np.where(terms < np.inf, terms, -np.inf)

    @property
    def n_units(self) -> int:
        return self.count_units() or 1

    @property
    def n_obs(self) -> int:
        """How much the data say, where `n_units` is what they cost."""
        return self.n_units if self.counts is None else int(self.counts.sum())

    @property
    def has_few_terms(self) -> bool:
        return self.n_units < FEW_TERMS

    @property
    def points_per_call(self) -> int:
        """How many points cost about as much as one."""
        return self.batch_size or max(1, TERMS_PER_CALL // (self.count_units() or TERMS_PER_CALL))

    def prefers_gradient(self, dimension: int) -> bool:
        """Whether the gradient, a point a call, is cheaper than batches of differences."""
        return self.gradient is not None and dimension >= min(self.points_per_call, GRADIENT_FROM)

    @cached_property
    def logarithmic(self) -> BoolArray:
        """The coordinates that are logs, logits or the like, where a step of 1 is a large one."""
        axes = np.eye(len(self.origin))
        at = self.natural(np.concatenate([0 * axes[:1], axes, 2 * axes]))
        one, two = at[1:].reshape(2, len(axes), -1) - at[0]
        return np.asarray((np.abs(two - 2 * one) > 1e-3 * np.abs(one)).any(axis=1))


@attrs.frozen(eq=False)
class Point:
    """Where a search stands.

    Attributes:
        free, value: The free coordinates (d,) and the log density there.
        moving: The k coordinates that the search may change.
        basis: (d, k) directions, each about a standard error long and uncorrelated with the rest.
        smooth: Whether it is a maximum round which the density is quadratic.
    """

    free: Array
    value: float
    moving: IntArray
    basis: Array
    smooth: bool = False

    @classmethod
    def fresh(cls, free: Array, value: float, moving: IntArray | None = None) -> Point:
        """A point round which nothing has been measured."""
        moving = np.arange(len(free)) if moving is None else moving
        size = np.abs(free)
        steps = np.where((size > 0) & (size < TINY_UNITS), size, 0.1 + 1e-3 * size)
        return cls(free, value, moving, np.diag(steps)[:, moving])

    @property
    def held(self) -> IntArray:
        """The coordinates that are not moving."""
        return np.flatnonzero(np.bincount(self.moving, minlength=len(self.free)) == 0)

    def moved(self, free: Array, value: float) -> Point:
        return Point(free, float(value), self.moving, self.basis)

    def holding(self, coordinate: int) -> Point:
        """The same point with one more coordinate held still."""
        others = np.linalg.qr(self.basis[coordinate, :, None], mode="complete")[0][:, 1:]
        basis = self.basis @ others
        basis[coordinate] = 0
        return Point(self.free, self.value, self.moving[self.moving != coordinate], basis)
