"""Local searches in whitened coordinates: scoring, quasi-Newton and Newton steps."""

from collections.abc import Callable

import attrs
import numpy as np

from modelcrit.arrays import Array
from modelcrit.inference.optimiser.curvature import (
    DIFFERENCE_STEP,
    Curvature,
    both_ways,
    elongation,
    measure,
    rounding_step,
    scaled,
)
from modelcrit.inference.optimiser.curved_ridge import climb_ridge
from modelcrit.inference.optimiser.objective_function import Objective, Point
from modelcrit.inference.optimiser.outer_product import (
    LONGEST_LOG_STEP,
    MOST_TERMS_HELD,
    SCORE_STEP,
    outer_product,
    score_offsets,
)

Abandon = Callable[[Point], bool]

MOST_STEPS = 100
MOST_IDLE_STEPS = 4  # steps that gain nothing still improve the basis
RIDGE_STEPS = 24  # so many short steps mean a curved ridge, which straight ones hardly climb
LARGEST_LOSS = 100.0  # stands for an impossible point, in SciPy's searches
RIDGE_RATIO = 1e11  # a peak this many times longer than wide is a ridge, to rounding
ABSURD = 1e50  # no parameter is this large or this small, in any units

# Newton decrements, which are squared distances from the top in standard errors.
TRUSTED_DECREMENT = 0.5  # the full step is taken with no line search
NEAR_DECREMENT = 1e-3  # the curvature is measured precisely
STALLED_DECREMENT = 1e-7  # converged, if rounding stops it from shrinking tenfold a step
FINAL_DECREMENT = 1e-10  # converged: standard errors are right to about five digits
LEAST_SKEW, SKEW_MARGIN = 0.01, 4.0  # the margin is over that of a typical model, 1 / sqrt(n)

WHITENED = 5.0  # eigenvalues within this factor of 1 show that the steps were of the right size
MOST_MISFIT = 0.02  # the change in curvature, on doubling the step, at a smooth maximum
PLATEAU_LOG_ERROR = 30.0  # a logarithm with a larger standard error is on a plateau, not a peak
QUARTIC_MISFIT = 3.1  # across a curved ridge the fall is quartic at worst; a kink can give more

# The costs, in calls, beyond which a Hessian at every step is too dear.
DEAR_FOR_SCORING, DEAR_FOR_RESTART, DEAR_FOR_QUASI_NEWTON = 8, 8, 30
RESOLVING = 0.1, 1000.0  # lengths of a basis, in standard errors, at which scores have two digits
SETTLED_SCORES = 0.01  # a decrement, for each unit, within which the scores hardly change
UNITS_PER_SCORE = 10  # with fewer units for each coordinate, their outer product is too noisy

# A funnel has a nearly flat direction far from the top. Its locations alone are concave, and gain.
FUNNEL_FLATNESS, FUNNEL_DECREMENT = 0.05, 10.0
LOCATIONS_CONVEXITY, LOCATIONS_DECREMENT = 0.01, 2.0

ROUNDING_GAIN = 1e-6  # a difference in log density that rounding could explain
FEWEST_SPACINGS = 300  # of floating point; in a narrower peak a difference step is 3 or fewer
# A logarithm this ill defined has nothing left to gain.
RUNAWAY_GAIN, RUNAWAY_LOG_ERROR = 1e-4, 100.0
SADDLE_EIGENVALUE = -1e-3  # more negative than the error of a difference
# Shares of the promised gain. Between them, on a parabola, no other step length would gain more.
AS_PROMISED = 0.6, 4 / 3
VALLEY_FALL = 2.0
MOST_DOUBLINGS, MOST_LENGTHS_A_CALL = 30, 6
POOR_GAIN = 0.1  # of the decrement: a fifth of what a quadratic promises
RESTART_STEPS = 30  # of L-BFGS, in which a restart shows whether it heads for a known peak


def climb(
    objective: Objective,
    point: Point,
    width: float = DIFFERENCE_STEP,
    known: Point | None = None,
    abandon: Abandon = lambda _: False,
) -> Point:
    """Goes uphill to a smooth maximum, until no step gains, or until told to `abandon` it.

    Gives `known` if it heads there.
    """
    k = len(point.moving)
    if not k:
        return attrs.evolve(point, smooth=True)
    calls = k * k / objective.points_per_call
    dear = calls > DEAR_FOR_QUASI_NEWTON or (k > 4 and objective.prefers_gradient(k))
    newton = _Newton(objective, width, dear, known, abandon)
    if known is not None and calls > DEAR_FOR_RESTART:
        point = _quasi_newton(
            objective, attrs.evolve(point, basis=known.basis), RESTART_STEPS, abandon, known
        )
        return known if _heads_for(point.free, point.value, known) else newton.run(point)
    if calls > DEAR_FOR_SCORING and _has_scores(objective, k):
        point, newton.near = _by_scoring(objective, point, abandon)
    if dear and not newton.near:
        point = _quasi_newton(objective, scaled(objective, point), 10 + k // 5, abandon)
    return newton.run(point)


@attrs.define
class _Newton:
    """Newton's method. Each step also whitens the basis in which the next is measured.

    Attributes:
        dear: Whether Hessians cost so much that quasi-Newton steps should come between them.
        near: Whether the top is close enough for a precise measurement.
        idle: How many steps in a row have gained next to nothing.
        decrement, gained: Those of the last step.
        narrowing: The share of `width` over which the density has proved to be quadratic.
    """

    objective: Objective
    width: float
    dear: bool
    known: Point | None
    abandon: Abandon
    follows_ridges: bool = True
    near: bool = False
    idle: int = 0
    decrement: float = np.inf
    gained: float = np.inf
    narrowing: float = 1.0

    def run(self, point: Point, most_steps: int = MOST_STEPS) -> Point:
        best = earlier = point
        for count in range(1, most_steps):
            if self.abandon(best):
                break
            if count % RIDGE_STEPS == 0 and self.decrement < 1:
                best = point = self._along_ridge(best, best.free - earlier.free)
                if best.smooth:
                    break
            earlier = best if count % RIDGE_STEPS == RIDGE_STEPS // 2 else earlier
            precise = self.near or self.dear or self.idle > 0
            local = measure(self.objective, point, self.width, precise, self.narrowing)
            noise = 1e-10 + 1e-14 * abs(best.value)
            if not local.point.value >= best.value - noise - ROUNDING_GAIN:
                # A step taken on trust has failed.
                point, self.near, self.decrement = best, False, 0.0
                continue
            point = Point(point.free, local.point.value, point.moving, local.whitened())
            target = point.free + local.newton_step
            if self._has_converged(local):
                height = point.value + local.decrement / 2
                return Point(target, height, point.moving, point.basis, smooth=True)
            if self._narrows(local, point):
                continue
            if self._is_on_curved_ridge(local):
                long = DIFFERENCE_STEP * elongation(point)[1]
                if (top := self._along_ridge(point, long)).smooth:
                    return top
                self.follows_ridges = False
            if self._trusts(local):
                if self.known is not None and _heads_for(target, point.value, self.known):
                    return self.known
                self.idle += local.decrement < noise
                if self.idle <= MOST_IDLE_STEPS:
                    self.near, self.decrement = local.decrement < NEAR_DECREMENT, local.decrement
                    best, point = point, point.moved(target, point.value)
                    continue
            if not _is_whitened(local) and _has_run_off(self.objective, point, self.gained):
                return point
            best = point = self._searched_step(local, point, noise)
            if local.blocked or self.idle > MOST_IDLE_STEPS:
                break
        return best

    def _has_converged(self, local: Curvature) -> bool:
        stalled = self.decrement / 10 < local.decrement < STALLED_DECREMENT
        tight = local.decrement < _final_decrement(self.objective, local.skew) or stalled
        return tight and _is_whitened(local) and local.misfit < MOST_MISFIT

    def _narrows(self, local: Curvature, point: Point) -> bool:
        """A shallow peak in a logarithm is lopsided within a small part of a standard error."""
        misfit = self.near and _is_whitened(local) and MOST_MISFIT <= local.misfit < np.inf
        error = (
            np.abs(point.basis[self.objective.logarithmic]).max()
            if misfit and self.objective.logarithmic.any()
            else 0
        )
        if narrows := self.narrowing == 1 and 1 < error < PLATEAU_LOG_ERROR:
            self.narrowing, self.decrement = 1 / (2 * error), np.inf
        return narrows

    def _is_on_curved_ridge(self, local: Curvature) -> bool:
        close = self.follows_ridges and local.decrement < NEAR_DECREMENT
        return close and MOST_MISFIT <= local.misfit < QUARTIC_MISFIT

    def _along_ridge(self, point: Point, direction: Array) -> Point:
        """Where the ridge leads. One that leads nowhere is not tried again."""
        if not self.follows_ridges or len(point.moving) < 2 or self.width != DIFFERENCE_STEP:
            return point

        def refit(start: Point) -> Point:
            return _Newton(self.objective, self.width, self.dear, None, self.abandon, False).run(
                start, RIDGE_STEPS
            )

        end = climb_ridge(self.objective, point, direction, refit)
        self.follows_ridges = end is not point
        return end

    def _trusts(self, local: Curvature) -> bool:
        shrinking = local.decrement < min(TRUSTED_DECREMENT, self.decrement / 4)
        return shrinking and local.eigenvalues[0] > 0 and not local.blocked

    def _searched_step(self, local: Curvature, point: Point, noise: float) -> Point:
        ahead = _line_search(self.objective, _safest_part(self.objective, local), point)
        if self.dear and not local.blocked:
            ahead = _quasi_newton(self.objective, ahead, 10 + len(point.moving) // 2, self.abandon)
        self.gained = ahead.value - point.value
        # Gains far short of the promise mean that the density is not smooth on this scale.
        poor = self.gained < max(10 * noise, POOR_GAIN * min(1, local.decrement))
        self.idle = self.idle + 1 if poor else 0
        self.near, self.decrement = local.decrement < NEAR_DECREMENT, local.decrement or np.inf
        return ahead


def _final_decrement(objective: Objective, skew: float) -> float:
    """The less the curvature changes on the way to the top, the further off it can be measured."""
    return FINAL_DECREMENT / min(max(skew, objective.n_obs**-0.5, LEAST_SKEW), 1) ** 2


def _is_whitened(local: Curvature) -> bool:
    return bool(local.eigenvalues[0] > 1 / WHITENED and local.eigenvalues[-1] < WHITENED)


def _has_scores(objective: Objective, k: int) -> bool:
    enough = UNITS_PER_SCORE * k <= objective.n_units <= MOST_TERMS_HELD / (k + 1)
    return enough and objective.terms is not None and not objective.prefers_gradient(k)


def _by_scoring(objective: Objective, point: Point, abandon: Abandon) -> tuple[Point, bool]:
    """Steps by the outer product of scores, and whether they have all but reached the top."""
    for count in range(MOST_STEPS // 3):
        if abandon(point):
            break
        local = outer_product(objective, point)
        if not count and (local is None or not _was_resolved(point, local)):
            local = outer_product(objective, point := scaled(objective, point))
        if local is None:
            break
        point = Point(point.free, point.value, point.moving, local.whitened())
        if local.decrement < max(len(point.moving), SETTLED_SCORES * objective.n_obs):
            return _by_secants(objective, point, local.newton_step)
        ahead = _line_search(objective, local, point)
        point, gained = ahead, ahead.value - point.value
        if gained < POOR_GAIN / 2 * local.decrement:
            break
    return point, False


def _was_resolved(point: Point, local: Curvature) -> bool:
    """Whether a basis that nothing had scaled was good enough to take the scores in."""
    errors = np.abs(point.basis).max(axis=0) / np.abs(local.point.basis).max(axis=0)
    return bool(RESOLVING[0] < errors.min() and errors.max() < RESOLVING[1])


def _by_secants(objective: Objective, point: Point, step: Array) -> tuple[Point, bool]:
    """Full BFGS steps from a whitened basis, which mend what the outer product has wrong."""
    basis, inverse = point.basis, (identity := np.eye(len(point.moving)))
    move = slope = np.linalg.solve(basis[point.moving], step[point.moving])
    decrement, offsets = move @ slope, score_offsets(basis)
    goal = _final_decrement(objective, SKEW_MARGIN / objective.n_obs**0.5) / 2
    for _ in range(MOST_STEPS // 5):
        free = point.free + basis @ move
        values = objective(free + offsets)
        if not (values[0] > point.value - STALLED_DECREMENT and np.isfinite(values).all()):
            break
        # With a curvature near 1, a forward difference is too low by half its step.
        change = slope - (slope := (values[1:] - values[0]) / SCORE_STEP + SCORE_STEP / 2)
        point = point.moved(free, values[0])
        if (curvature := move @ change) > 0:
            column = move[:, None] / curvature
            projection = identity - column * change
            inverse = projection @ inverse @ projection.T + column * move
        move, before = inverse @ slope, decrement
        decrement = move @ slope
        if decrement**2 < before * goal:  # at this pace, one more step arrives
            return point.moved(free + basis @ move, values[0]), True
    return point, False


def _safest_part(objective: Objective, local: Curvature) -> Curvature:
    """In a funnel, locations must settle before scales shrink, or both move very slowly."""
    if (
        local.eigenvalues[0] < FUNNEL_FLATNESS * local.eigenvalues[-1]
        and local.decrement > FUNNEL_DECREMENT
    ):
        scales = objective.logarithmic[local.point.moving]
        if scales.any() and not scales.all():
            part = local.holding(objective.logarithmic)
            if (
                part.eigenvalues[0] > -LOCATIONS_CONVEXITY * part.eigenvalues[-1]
                and part.decrement > LOCATIONS_DECREMENT
            ):
                return part
    return local


def _heads_for(target: Array, value: float, known: Point) -> bool:
    if not known.value - 1 < value < known.value + ROUNDING_GAIN:
        return False
    offset = np.linalg.solve(known.basis, target - known.free)
    return float(offset @ offset) < TRUSTED_DECREMENT


def _has_run_off(objective: Objective, point: Point, gained: float) -> bool:
    """Whether the peak has become too narrow, too wide or too long to be a regular one."""
    lengths = np.abs(point.basis[point.moving]).max(axis=1)
    resolution = FEWEST_SPACINGS * np.spacing(np.abs(point.free[point.moving])) + 1 / ABSURD
    if not ((resolution < lengths) & (lengths < ABSURD)).all():
        return True
    if (
        gained < RUNAWAY_GAIN
        and (lengths[objective.logarithmic[point.moving]] > RUNAWAY_LOG_ERROR).any()
    ):
        return True
    return elongation(point)[0] > RIDGE_RATIO


def _line_search(objective: Objective, local: Curvature, point: Point) -> Point:
    """The best of the Newton step, its multiples, and shorter steps damped towards the gradient."""
    slope, positive_eigenvalues = local.slope.copy(), local.positive_eigenvalues
    if local.eigenvalues[0] < SADDLE_EIGENVALUE:  # leave a saddle even where it is level
        slope[0] = np.copysign(max(abs(slope[0]), 0.1 * positive_eigenvalues[0] ** 0.5), slope[0])
    newton = slope / positive_eigenvalues
    promise, directions = float(slope @ newton) / 2, (local.point.basis @ local.axes).T
    if not promise > 0:
        return point
    damping = np.sqrt((slope @ slope) / (newton @ newton))
    width = min(objective.points_per_call, MOST_LENGTHS_A_CALL)
    powers = range(-(width // 2), width - width // 2)
    low, high, best, best_power = powers[0], powers[-1], point, None
    while True:
        moves = np.array(
            [
                newton * 2.0**power
                if power >= 0
                else slope / (positive_eigenvalues + damping * (3.0**-power - 1))
                for power in powers
            ]
        )
        steps = moves @ directions
        if np.abs(steps).max() > LONGEST_LOG_STEP and objective.logarithmic.any():
            log_changes = np.abs(steps[:, objective.logarithmic]).max(axis=1, keepdims=True)
            steps = steps / np.maximum(log_changes / LONGEST_LOG_STEP, 1)
        trials = point.free + steps
        values = objective(trials)
        if width > 1:  # beyond a valley lies another peak, and this one would go unseen
            values[np.logical_or.accumulate(values < point.value - VALLEY_FALL)] = -np.inf
        top = int((values >= values.max() - 1e-12).argmax())
        if values[top] > best.value + 1e-12:
            best, best_power = point.moved(trials[top], values[top]), powers[top]
        gain = (best.value - point.value) / promise
        if best_power == 0 and AS_PROMISED[0] < gain < AS_PROMISED[1]:
            return best
        if best_power == high and high < MOST_DOUBLINGS and (high > 0 or gain > 1):
            powers = range(high + 1, high + 1 + width)
        elif (
            best_power in (None, low)
            and gain < 1
            and low > -MOST_DOUBLINGS
            and slope @ moves[0] > 1e-11
        ):
            powers = range(low - width, low)
        else:
            return best
        low, high = min(low, powers[0]), max(high, powers[-1])


class _Loss:
    """The fall from a point, with its gradient, as SciPy wants them. It keeps the best it sees."""

    def __init__(self, objective: Objective, origin: Point, size: float, step: float) -> None:
        self.objective, self.origin, self.best = objective, origin, origin
        self.basis, self.size, self.step = origin.basis * size, size, step
        self._last = origin.value

    def value(self, whitened: Array) -> float:
        free = self.origin.free + self.basis @ whitened
        self._last = self.objective.at(free)
        if self._last > self.best.value:
            self.best = self.origin.moved(free, self._last)
        # SciPy's line searches back away from a drop of finite height, but not an infinite one.
        return min((self.origin.value - self._last) / self.size**2, LARGEST_LOSS)

    def with_slope(self, whitened: Array) -> tuple[float, Array]:
        fall = self.value(whitened)
        return fall, self.slope(whitened) if fall < LARGEST_LOSS else 0 * whitened

    def slope(self, whitened: Array) -> Array:
        """At the point last given to `value`."""
        free = self.origin.free + self.basis @ whitened
        if self.objective.gradient and self.objective.prefers_gradient(len(whitened)):
            slope = self.objective.gradient(free[None])[0] @ self.basis
        else:
            slope = (self.objective(free + self.step * self.basis.T) - self._last) / self.step
        return np.where(np.isfinite(slope), slope / -(self.size**2), 0)


def _quasi_newton(
    objective: Objective,
    point: Point,
    most_steps: int,
    abandon: Callable[[Point], bool],
    known: Point | None = None,
) -> Point:
    """SciPy's L-BFGS, where a Hessian at every step would cost too much."""
    from scipy.optimize import minimize

    # It first tries a step of length 1, and far from the top that should be many standard errors.
    distance = 1e-3 * abs(point.value) if known is None else abs(known.value - point.value)
    loss = _Loss(objective, point, max(1.0, distance) ** 0.5, step=SCORE_STEP)

    def stop_early(_: Array) -> None:
        best = loss.best
        if abandon(best) or (known is not None and _heads_for(best.free, best.value, known)):
            raise StopIteration

    options = {"maxiter": most_steps, "maxcor": 30, "gtol": 1e-4 / loss.size, "ftol": 1e-12}
    start = np.zeros(len(point.moving))
    minimize(
        loss.with_slope, start, jac=True, method="L-BFGS-B", callback=stop_early, options=options
    )
    return loss.best


def over_kinks(objective: Objective, point: Point) -> Point:
    """SciPy's SLSQP, whose lenient line search lets its BFGS updates follow a kink."""
    from scipy.optimize import minimize

    k, nudges = len(point.moving), np.random.default_rng(0)
    for attempt in range(6):
        loss = _Loss(objective, point, 1.0, step=max(1e-7, 10 * rounding_step(point)))
        # From a kink itself it can learn nothing, so it starts a little way off.
        start = nudges.normal(size=k) * 0.1 / np.sqrt(k)
        options = {"maxiter": min(60 * k, 1500), "ftol": 1e-9}
        minimize(loss.value, start, jac=loss.slope, method="SLSQP", options=options)
        gained, point = loss.best.value - point.value, loss.best
        if gained < ROUNDING_GAIN and (attempt or k < 3):
            break
    return point


def nelder_mead(objective: Objective, point: Point) -> Point:
    """SciPy's Nelder-Mead, restarted until it gains nothing: for noise and kinks."""
    from scipy.optimize import minimize

    k, size = len(point.moving), 0.5
    turns = np.random.default_rng(0)

    def loss(whitened: Array, origin: Point) -> float:
        return origin.value - objective.at(origin.free + origin.basis @ whitened)

    for _ in range(8):
        edges = size * np.linalg.qr(turns.normal(size=(k, k)))[0]
        ahead, behind = both_ways(objective, point.free, edges @ point.basis.T)
        simplex = np.vstack([np.zeros(k), np.where((ahead >= behind)[:, None], edges, -edges)])
        options = {"initial_simplex": simplex, "xatol": 1e-6, "fatol": 1e-9, "maxfev": 300 * k}
        found = minimize(
            loss, simplex[0], (point,), "Nelder-Mead", options=options | {"adaptive": k > 2}
        )
        free = point.free + point.basis @ found.x
        point = point.moved(free, point.value - found.fun)
        if found.fun > -1e-7:
            break
        size = float(np.clip(np.linalg.norm(found.x), 1e-3, 10))
    return point
