"""Slope and curvature by finite differences, along directions scaled to the density itself.

Steps are a fixed fraction of a standard error, in a basis that earlier measurements have made
uncorrelated. So neither the data's units nor correlation between parameters costs any accuracy.
"""

import math
from functools import cached_property, lru_cache

import attrs
import numpy as np

from modelcrit.arrays import Array, BoolArray, IntArray
from modelcrit.inference.optimiser.objective_function import Objective, Point

DIFFERENCE_STEP = 0.01  # the usual step, in standard errors
SCALE_TOLERANCE = 1000.0  # a second difference further than this from its target changes the step
MOST_RESCALINGS = 12

EXTRAPOLATED_MISFIT = 0.1  # below this, the error of a difference is quadratic in its step
LEAST_EIGENVALUE = 1e-6  # of the largest; a basis then stretches at most 1,000 times a step
LARGEST_DIFFERENCE = 1e150  # a larger one counts as infinite: the eigensolver would square it
ROUNDING_STEP = 1e-4  # times the root of the value: a second difference then keeps eight digits


@attrs.frozen(eq=False, slots=False)
class Curvature:
    """A quadratic model in the coordinates of `point.basis`.

    Attributes:
        slope: The gradient, along `axes`.
        eigenvalues, axes: The eigenvalues, ascending, and eigenvectors of minus the Hessian.
        misfit: The largest relative change in curvature when the step is doubled; inf if unknown.
        blocked: Whether a step met the edge of the support before it met any curvature.
        skew: The largest third derivative along the basis; inf if unknown.
    """

    point: Point
    slope: Array
    eigenvalues: Array
    axes: Array
    misfit: float
    blocked: bool
    skew: float = np.inf

    @cached_property
    def positive_eigenvalues(self) -> Array:
        """`eigenvalues` made positive."""
        size = np.abs(self.eigenvalues)
        return np.maximum(size, LEAST_EIGENVALUE * max(size.max(), 1e-2))

    def holding(self, coordinates: BoolArray) -> Curvature:
        """The same model, over the directions that leave these coordinates still."""
        point, held = self.point, coordinates[self.point.moving]
        rows = point.basis[point.moving[held]] @ self.axes
        within = np.linalg.qr(rows.T, mode="complete")[0][:, len(rows) :]
        eigenvalues, axes = np.linalg.eigh((within.T * self.eigenvalues) @ within)
        basis = np.where(coordinates[:, None], 0, point.basis @ self.axes @ within)
        rest = Point(point.free, point.value, point.moving[~held], basis)
        return Curvature(rest, self.slope @ within @ axes, eigenvalues, axes, np.inf, self.blocked)

    @cached_property
    def decrement(self) -> float:
        """Twice the gain that a Newton step promises: the squared distance to the top."""
        return float(self.slope @ (self.slope / self.positive_eigenvalues))

    @property
    def newton_step(self) -> Array:
        return self.point.basis @ (self.axes @ (self.slope / self.positive_eigenvalues))

    def whitened(self) -> Array:
        """The nearest basis in which the curvature is the identity."""
        basis: Array = self.point.basis @ (
            (self.axes / np.sqrt(self.positive_eigenvalues)) @ self.axes.T
        )
        return basis


def measure(
    objective: Objective, point: Point, width: float, precise: bool, narrowing: float = 1.0
) -> Curvature:
    """The curvature at `point`, whose value is measured anew. `precise` also doubles the steps."""
    k, centre = len(point.moving), point.free
    width = _clear_of_rounding(width, point.value)
    if precise:  # large offsets round the model's own arithmetic, and longer steps dilute that
        width = max(width, min(1e3 * math.sqrt(rounding_step(point)), 4 * DIFFERENCE_STEP))
    width *= narrowing
    steps = width * point.basis.T
    if precise:  # steps that survive rounding, for data such as 1e9 + z
        steps = np.where((exact := centre + steps - centre) == 0, steps, exact)
    by_gradient = objective.prefers_gradient(k)
    first, second = _pairs(k)

    def beyond_axes(steps: Array) -> list[Array]:
        doubled = [2 * steps] if precise else []
        return doubled + ([] if by_gradient else [steps[first] + steps[second]])

    # Where rows are cheap or the steps are known to be right, one call scores the whole stencil.
    at_once = precise or k * k <= 4 * objective.points_per_call
    offsets = np.concatenate([steps, *beyond_axes(steps)]) if at_once else steps
    values = objective(np.concatenate([centre[None], centre + offsets, centre - offsets]))
    value, rises = float(values[0]), values[1:].reshape(2, -1) - values[0]
    blocked = False
    if value > -np.inf and not _well_scaled(rises[:, :k], width).all():
        lengths, rises, blocked_axes = _rescale(
            objective, centre, value, steps, rises[:, :k], width
        )
        steps, blocked, at_once = steps * lengths[:, None], bool(blocked_axes.any()), False
    if not at_once and (rest := beyond_axes(steps)):
        rises = np.hstack([rises, both_ways(objective, centre, np.concatenate(rest)) - value])

    falls, slope = -(rises[0] + rises[1]), (rises[0] - rises[1]) / 2
    diagonal, gradient, misfit, skew = falls[:k], slope[:k], np.inf, np.inf
    hessian = _from_gradients(objective, centre, steps) if by_gradient else np.empty((k, k))
    if not by_gradient:
        crossed = (falls[len(falls) - len(first) :] - diagonal[first] - diagonal[second]) / 2
        hessian[first, second] = hessian[second, first] = crossed
    if precise:
        excess = falls[k : 2 * k] / 4 - diagonal
        misfit = float(np.abs(excess / diagonal).max())
        if misfit < EXTRAPOLATED_MISFIT:  # Richardson's extrapolation
            skew = float(np.abs(slope[k : 2 * k] - 2 * gradient).max()) / width**3
            diagonal, gradient = diagonal - excess / 3, (8 * gradient - slope[k : 2 * k]) / 6
            if by_gradient and np.abs(hessian.diagonal() - diagonal).max() > width**2 / 10:
                objective.gradient = None  # it is not the gradient of these values
                return measure(objective, point, width / narrowing, precise, narrowing)
    hessian.flat[:: k + 1] = diagonal
    if not (usable := np.abs(hessian) < LARGEST_DIFFERENCE).all():
        hessian[~usable], gradient[~np.isfinite(gradient)], misfit = 0, 0, np.inf
    eigenvalues, axes = np.linalg.eigh(hessian / width**2)
    here = Point(centre, value, point.moving, steps.T / width)
    return Curvature(here, gradient @ axes / width, eigenvalues, axes, misfit, blocked, skew)


def scaled(objective: Objective, point: Point) -> Point:
    """The point with each direction of its basis made a standard error long."""
    width = _clear_of_rounding(DIFFERENCE_STEP, point.value)
    steps = width * point.basis.T
    rises = both_ways(objective, point.free, steps) - point.value
    lengths = _rescale(objective, point.free, point.value, steps, rises, width)[0]
    eigenvalues = np.abs(rises.sum(axis=0)) / width**2
    lengths /= np.sqrt(np.where(_well_scaled(rises, width), eigenvalues, 1))
    return attrs.evolve(point, basis=point.basis * lengths)


def both_ways(objective: Objective, centre: Array, offsets: Array) -> Array:
    """The values (2, m) at the centre plus and minus each offset."""
    if not len(offsets):
        return np.empty((2, 0))
    return objective(np.concatenate([centre + offsets, centre - offsets])).reshape(2, -1)


def _rescale(
    objective: Objective, centre: Array, value: float, steps: Array, rises: Array, width: float
) -> tuple[Array, Array, BoolArray]:
    """Lengths for `steps` that give second differences near width ** 2; their rises; any at an edge."""
    k = len(steps)
    lengths, too_short, too_long = np.ones(k), np.zeros(k), np.full(k, np.inf)
    kept, kept_rises, rises = np.ones(k), rises.copy(), rises.copy()
    searching, blocked_axes = ~_well_scaled(rises, width), np.zeros(k, bool)
    for _ in range(MOST_RESCALINGS):
        eigenvalues = np.abs(rises.sum(axis=0)) / width**2
        short, change = eigenvalues < 1, np.abs(rises).max(axis=0)
        done = _well_scaled(rises, width) | (short & (change > max(1, 1e-3 * abs(value))))
        # A step that changes nothing is not worth lengthening.
        usable = done | (short & ((change > 0) | ~np.isfinite(kept_rises).all(axis=0)))
        kept[usable], kept_rises[:, usable] = lengths[usable], rises[:, usable]
        too_short = np.where(short, lengths, too_short)
        too_long = np.where(short, too_long, lengths)
        blocked_axes = np.where(short, blocked_axes, eigenvalues == np.inf) & ~done
        searching &= ~done & (too_long > 1.5 * too_short)
        if not searching.any():
            break
        guess = lengths * np.clip(
            eigenvalues**-0.5, np.where(eigenvalues == np.inf, 1e-2, 1e-4), 1e3
        )
        bracketed = (too_short > 0) & (too_long < np.inf)
        guess = np.where(bracketed, np.sqrt(too_short * too_long), guess)
        lengths = np.where(searching, guess, lengths)
        offsets = steps[searching] * lengths[searching, None]
        rises[:, searching] = both_ways(objective, centre, offsets) - value
    return kept, kept_rises, blocked_axes


def elongation(point: Point) -> tuple[float, Array]:
    """How many times longer than wide the peak is, whatever the units, and its long direction."""
    rows = point.basis[point.moving]
    _, sizes, directions = np.linalg.svd(rows / np.abs(rows).max(axis=1, keepdims=True))
    return float(sizes[0] / sizes[-1]), point.basis @ directions[0]


def rounding_step(point: Point) -> float:
    """The spacing of floating-point numbers round the point, in standard errors."""
    try:
        inverse = np.linalg.inv(point.basis[point.moving])
    except np.linalg.LinAlgError:
        return 1.0
    return float((np.abs(inverse) @ np.spacing(np.abs(point.free[point.moving]))).max())


def _clear_of_rounding(width: float, value: float) -> float:
    return max(width, ROUNDING_STEP * math.sqrt(abs(value)))


def _well_scaled(rises: Array, width: float) -> BoolArray:
    eigenvalues = np.abs(rises[0] + rises[1])
    return (eigenvalues > width**2 / SCALE_TOLERANCE) & (eigenvalues < width**2 * SCALE_TOLERANCE)  # type: ignore[no-any-return]


def _from_gradients(objective: Objective, centre: Array, steps: Array) -> Array:
    gradient = objective.gradient
    assert gradient is not None
    behind, ahead = np.split(gradient(np.vstack([centre - steps, centre + steps])), 2)
    changes = behind - ahead
    hessian: Array = changes @ steps.T
    return (hessian + hessian.T) / 4


@lru_cache(maxsize=16)
def _pairs(k: int) -> tuple[IntArray, IntArray]:
    first, second = np.triu_indices(k, 1)
    return first, second
