"""Local searches in whitened coordinates: L-BFGS and Newton steps, and Nelder-Mead for corners."""

from collections.abc import Callable

import attrs
import numpy as np

from modelcrit.arrays import Array
from modelcrit.inference.optimiser.curvature import (
    NARROW,
    Curvature,
    both_ways,
    elongation,
    grain,
    measure,
    scaled,
)
from modelcrit.inference.optimiser.surface import Point, Surface

MOST_STEPS = 100
MOST_IDLE_STEPS = 4  # steps that gain nothing still improve the basis
CLIFF = 100.0
RIDGE = 1e11  # a peak this many times longer than wide is a ridge, to rounding
ABSURD = 1e50  # no parameter is this large or this small, in any units
LEAP = 4.0  # the most that a logarithm changes in a step; further out lie plateaus and noise


def climb(
    surface: Surface,
    point: Point,
    width: float = NARROW,
    known: Point | None = None,
    lost: Callable[[Point], bool] = lambda _: False,
) -> Point:
    """Goes uphill to a smooth maximum, until no step gains, or until it is `lost`.

    Gives `known` if it heads there.
    """
    k = len(point.moving)
    if not k:
        return attrs.evolve(point, smooth=True)
    costly = k * k > 30 * surface.spare_rows or (k > 4 and surface.prefers_gradient(k))
    if known is not None and k * k > 8 * surface.spare_rows:
        point = _quasi_newton(surface, attrs.evolve(point, basis=known.basis), 30, lost, known)
        if _heads_for(point.free, point.value, known):
            return known
    elif costly:
        point = _quasi_newton(surface, scaled(surface, point), 10 + k // 5, lost)
    best, near, idle, last, gained = point, False, 0, np.inf, np.inf
    narrowing = 1.0
    for _ in range(MOST_STEPS):
        if lost(best):
            break
        local = measure(surface, point, width * narrowing, precise=near or costly)
        noise = 1e-10 + 1e-14 * abs(best.value)
        if not local.point.value >= best.value - noise - 1e-6:  # a step taken on trust failed
            point, near, last = best, False, 0.0
            continue
        point = Point(point.free, local.point.value, point.moving, local.whitened())
        decrement = local.decrement
        step = local.point.basis @ (local.axes @ (local.slope / local.stiffness))
        settled = local.bends[0] > 0.2 and local.bends[-1] < 5
        tight = decrement < 1e-10 or last / 10 < decrement < 1e-7
        if settled and tight and local.misfit < 0.02:
            return Point(point.free + step, point.value, point.moving, point.basis, smooth=True)
        if near and settled and 0.02 <= local.misfit < np.inf and narrowing == 1:
            # A shallow peak in a logarithm is lopsided within a small part of a standard error.
            span = np.abs(point.basis[surface.logarithmic]).max(initial=0)
            if 1 < span < 30:
                narrowing, last = 1 / (2 * span), np.inf
                continue
        if local.bends[0] > 0 and decrement < min(0.5, last / 4) and not local.blocked:
            if known is not None and _heads_for(point.free + step, point.value, known):
                return known
            idle += decrement < noise
            if idle <= MOST_IDLE_STEPS:
                best, near, last = point, decrement < 1e-3, decrement
                point = point.moved(point.free + step, point.value)
                continue
        if not settled and _has_run_off(surface, point, gained):
            return point
        ahead = _line_search(surface, _safest_part(surface, local), point)
        if costly and not local.blocked:
            ahead = _quasi_newton(surface, ahead, 10 + k // 2, lost)
        gained = ahead.value - point.value
        # Gains far short of the promise mean that the density is not smooth on this scale.
        idle = idle + 1 if gained < max(10 * noise, min(0.1, decrement / 10)) else 0
        best = point = ahead
        near, last = decrement < 1e-3, decrement or np.inf
        if local.blocked or idle > MOST_IDLE_STEPS:
            break
    return best


def _safest_part(surface: Surface, local: Curvature) -> Curvature:
    """In a funnel, locations must settle before scales shrink, or both move very slowly."""
    if local.bends[0] < 0.05 * local.bends[-1] and local.decrement > 10:
        scales = surface.logarithmic[local.point.moving]
        if scales.any() and not scales.all():
            part = local.holding(surface.logarithmic)
            if part.bends[0] > -0.01 * part.bends[-1] and part.decrement > 2:
                return part
    return local


def _heads_for(target: Array, value: float, known: Point) -> bool:
    if not known.value - 1 < value < known.value + 1e-6:
        return False
    offset = np.linalg.solve(known.basis, target - known.free)
    return float(offset @ offset) < 0.5


def _has_run_off(surface: Surface, point: Point, gained: float) -> bool:
    """Whether the peak has become too narrow, too wide or too long to be a regular one."""
    lengths = np.abs(point.basis[point.moving]).max(axis=1)
    resolution = 300 * np.spacing(np.abs(point.free[point.moving])) + 1 / ABSURD
    if not ((resolution < lengths) & (lengths < ABSURD)).all():
        return True
    if gained < 1e-4 and (lengths[surface.logarithmic[point.moving]] > 100).any():
        return True
    return elongation(point)[0] > RIDGE


def _line_search(surface: Surface, local: Curvature, point: Point) -> Point:
    """The best of the Newton step, its multiples, and shorter steps bent towards the gradient."""
    slope, stiffness = local.slope.copy(), local.stiffness
    if local.bends[0] < -1e-3:  # leave a saddle even where it is level
        slope[0] = np.copysign(max(abs(slope[0]), 0.1 * stiffness[0] ** 0.5), slope[0])
    newton = slope / stiffness
    promise, directions = float(slope @ newton) / 2, (local.point.basis @ local.axes).T
    if not promise > 0:
        return point
    damping = np.sqrt((slope @ slope) / (newton @ newton))
    width = min(surface.spare_rows, 6)
    powers = np.arange(width) - width // 2
    low, high, best, best_power = powers[0], powers[-1], point, None
    while True:
        sizes = np.where(powers < 0, 3.0, 2.0)[:, None] ** powers[:, None]
        moves = slope / (stiffness + damping * np.maximum(1 / sizes - 1, 0)) * np.maximum(sizes, 1)
        steps = moves @ directions
        if np.abs(steps).max() > LEAP and surface.logarithmic.any():
            leaps = np.abs(steps[:, surface.logarithmic]).max(axis=1, keepdims=True)
            steps = steps / np.maximum(leaps / LEAP, 1)
        trials = point.free + steps
        values = surface(trials)
        top = int((values >= values.max() - 1e-12).argmax())
        if values[top] > best.value + 1e-12:
            best, best_power = point.moved(trials[top], values[top]), powers[top]
        gain = (best.value - point.value) / promise
        if best_power == 0 and 0.6 < gain < 1.15:
            return best
        if best_power == high and high < 30 and (high > 0 or gain > 1):
            powers = high + 1 + np.arange(width)
        elif best_power in (None, low) and low > -30 and slope @ moves[0] > 1e-11:
            powers = low - width + np.arange(width)
        else:
            return best
        low, high = min(low, powers[0]), max(high, powers[-1])


class _Loss:
    """The fall from a point, with its gradient, as SciPy wants them. It keeps the best it sees."""

    def __init__(self, surface: Surface, origin: Point, size: float, step: float) -> None:
        self.surface, self.origin, self.best = surface, origin, origin
        self.basis, self.size, self.step = origin.basis * size, size, step
        self._last = origin.value

    def value(self, whitened: Array) -> float:
        free = self.origin.free + self.basis @ whitened
        self._last = self.surface.at(free)
        if self._last > self.best.value:
            self.best = self.origin.moved(free, self._last)
        # SciPy's line searches back away from a cliff of finite height, but not an infinite one.
        return min((self.origin.value - self._last) / self.size**2, CLIFF)

    def with_slope(self, whitened: Array) -> tuple[float, Array]:
        fall = self.value(whitened)
        return fall, self.slope(whitened) if fall < CLIFF else 0 * whitened

    def slope(self, whitened: Array) -> Array:
        """At the point last given to `value`."""
        free = self.origin.free + self.basis @ whitened
        if self.surface.prefers_gradient(len(whitened)):
            slope = self.surface.density.gradient(free) @ self.basis
        else:
            slope = (self.surface(free + self.step * self.basis.T) - self._last) / self.step
        return np.where(np.isfinite(slope), slope / -(self.size**2), 0)


def _quasi_newton(
    surface: Surface,
    point: Point,
    most_steps: int,
    lost: Callable[[Point], bool],
    known: Point | None = None,
) -> Point:
    """SciPy's L-BFGS, where a Hessian at every step would cost too much."""
    from scipy.optimize import minimize

    # It first tries a step of length 1, and far from the top that should be many standard errors.
    distance = 1e-3 * abs(point.value) if known is None else abs(known.value - point.value)
    loss = _Loss(surface, point, max(1.0, distance) ** 0.5, step=1e-5)

    def stop_early(_: Array) -> None:
        best = loss.best
        if lost(best) or (known is not None and _heads_for(best.free, best.value, known)):
            raise StopIteration

    options = {"maxiter": most_steps, "maxcor": 30, "gtol": 1e-4 / loss.size, "ftol": 1e-12}
    start = np.zeros(len(point.moving))
    minimize(
        loss.with_slope, start, jac=True, method="L-BFGS-B", callback=stop_early, options=options
    )
    return loss.best


def over_kinks(surface: Surface, point: Point) -> Point:
    """SciPy's SLSQP, whose lenient line search lets its BFGS updates follow a crease."""
    from scipy.optimize import minimize

    k, nudges = len(point.moving), np.random.default_rng(0)
    for attempt in range(6):
        loss = _Loss(surface, point, 1.0, step=max(1e-7, 10 * grain(point)))
        # From a crease itself it can learn nothing, so it starts a little way off.
        start = nudges.normal(size=k) * 0.1 / np.sqrt(k)
        options = {"maxiter": min(60 * k, 1500), "ftol": 1e-9}
        minimize(loss.value, start, jac=loss.slope, method="SLSQP", options=options)
        gained, point = loss.best.value - point.value, loss.best
        if gained < 1e-6 and (attempt or k < 3):
            break
    return point


def crawl(surface: Surface, point: Point) -> Point:
    """SciPy's Nelder-Mead, restarted until it gains nothing: for noise and slanted edges."""
    from scipy.optimize import minimize

    k, size = len(point.moving), 0.5
    turns = np.random.default_rng(0)

    def loss(whitened: Array, origin: Point) -> float:
        return origin.value - surface.at(origin.free + origin.basis @ whitened)

    for _ in range(8):
        edges = size * np.linalg.qr(turns.normal(size=(k, k)))[0]
        ahead, behind = both_ways(surface, point.free, edges @ point.basis.T)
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
