"""Local searches in whitened coordinates: L-BFGS and Newton steps, and Nelder-Mead for corners."""

import attrs
import numpy as np

from modelcrit.arrays import Array
from modelcrit.inference.curvature import NARROW, Curvature, both_ways, elongation, measure, scaled
from modelcrit.inference.surface import Point, Surface

MOST_STEPS = 150
MOST_IDLE_STEPS = 4  # steps that gain nothing still improve the basis
RIDGE = 1e11  # a peak this many times longer than wide is a ridge, to rounding
ABSURD = 1e100


def climb(
    surface: Surface, point: Point, width: float = NARROW, known: Point | None = None
) -> Point:
    """Goes uphill to a smooth maximum, or until no step gains. Gives `known` if it heads there."""
    k = len(point.moving)
    if not k:
        return attrs.evolve(point, smooth=True)
    costly = k * k > 30 * surface.spare_rows or (k > 4 and surface.prefers_gradient(k))
    if costly:
        point = _quasi_newton(surface, scaled(surface, point), most_steps=30)
        if known is not None and _heads_for(point.free, point.value, known):
            return known
    best, near, idle, last = point, False, 0, np.inf
    for _ in range(MOST_STEPS):
        local = measure(surface, point, width, precise=near or costly)
        noise = 1e-10 + 1e-14 * abs(best.value)
        if not local.point.value >= best.value - noise - 1e-6:  # a step taken on trust failed
            point, near, last = best, False, 0.0
            continue
        point = Point(point.free, local.point.value, point.moving, local.whitened())
        newton = local.slope / local.stiffness
        decrement = float(local.slope @ newton)  # twice the gain that the quadratic promises
        step = local.point.basis @ (local.axes @ newton)
        settled = local.bends[0] > 0.2 and local.bends[-1] < 5
        tight = decrement < 1e-10 or last / 10 < decrement < 1e-7
        if settled and tight and local.misfit < 0.02:
            return Point(point.free + step, point.value, point.moving, point.basis, smooth=True)
        if local.bends[0] > 0 and decrement < min(0.5, last / 4) and not local.blocked:
            if known is not None and _heads_for(point.free + step, point.value, known):
                return known
            idle += decrement < noise
            if idle <= MOST_IDLE_STEPS:
                best, near, last = point, decrement < 1e-3, decrement
                point = point.moved(point.free + step, point.value)
                continue
        ahead = _line_search(surface, local, point)
        if costly and not local.blocked:
            ahead = _quasi_newton(surface, ahead, most_steps=100)
        idle = idle + 1 if ahead.value - point.value < 10 * noise else 0
        best = point = ahead
        near, last = decrement < 1e-3, decrement or np.inf
        if local.blocked or idle > MOST_IDLE_STEPS or _has_run_off(point):
            break
    return best


def _heads_for(target: Array, value: float, known: Point) -> bool:
    offset = np.linalg.solve(known.basis, target - known.free)
    return value < known.value + 1e-6 and float(offset @ offset) < 0.1


def _has_run_off(point: Point) -> bool:
    lengths = np.abs(point.basis[point.moving]).max(axis=1)
    resolution = np.spacing(np.abs(point.free[point.moving])) + 1 / ABSURD
    resolved = (resolution < lengths) & (lengths < ABSURD)
    return not resolved.all() or elongation(point)[0] > RIDGE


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
        steps = slope / (stiffness + damping * np.maximum(1 / sizes - 1, 0)) * np.maximum(sizes, 1)
        trials = point.free + steps @ directions
        values = surface(trials)
        top = int(values.argmax())
        if values[top] > best.value:
            best, best_power = point.moved(trials[top], values[top]), powers[top]
        gain = (best.value - point.value) / promise
        if best_power == 0 and 0.6 < gain < 1.15:
            return best
        if best_power == high and high < 30 and (high > 0 or gain > 1):
            powers = high + 1 + np.arange(width)
        elif best_power in (None, low) and low > -30 and slope @ steps[0] > 1e-11:
            powers = low - width + np.arange(width)
        else:
            return best
        low, high = min(low, powers[0]), max(high, powers[-1])


def _quasi_newton(surface: Surface, point: Point, most_steps: int) -> Point:
    """SciPy's L-BFGS, where a Hessian at every step would cost too much."""
    from scipy.optimize import minimize

    k, best = len(point.moving), point
    # L-BFGS first tries a step of length 1, which far from the top is many standard errors.
    size = max(1.0, 1e-3 * abs(point.value)) ** 0.5
    basis, step = point.basis * size, 1e-5

    def loss(whitened: Array) -> tuple[float, Array]:
        nonlocal best
        free = point.free + basis @ whitened
        if surface.prefers_gradient(k):
            value = surface.at(free)
            slope = surface.density.gradient(free) @ basis if value > -np.inf else np.zeros(k)
        else:
            values = surface(np.vstack([free, free + step * basis.T]))
            value, slope = float(values[0]), (values[1:] - values[0]) / step
        if value > best.value:
            best = point.moved(free, value)
        fall = (point.value - value) / size**2
        # Its line search backs away from a cliff of finite height, but not from an infinite one.
        if not (fall < 100 and np.isfinite(slope).all()):
            return 100.0, np.zeros(k)
        return fall, slope / -(size**2)

    options = {"maxiter": most_steps, "maxcor": 30, "gtol": 1e-4 / size, "ftol": 1e-12}
    minimize(loss, np.zeros(k), jac=True, method="L-BFGS-B", options=options)
    return best


def crawl(surface: Surface, point: Point) -> Point:
    """SciPy's Nelder-Mead, restarted until it gains nothing: for kinks, noise and slanted edges."""
    from scipy.optimize import minimize

    k, size = len(point.moving), 0.5
    turns = np.random.default_rng(0)

    def loss(whitened: Array, origin: Point) -> float:
        return origin.value - surface.at(origin.free + origin.basis @ whitened)

    for _ in range(4 + 2 * k):
        edges = size * np.linalg.qr(turns.normal(size=(k, k)))[0]
        ahead, behind = both_ways(surface, point.free, edges @ point.basis.T)
        simplex = np.vstack([np.zeros(k), np.where((ahead >= behind)[:, None], edges, -edges)])
        options = {"initial_simplex": simplex, "xatol": 1e-6, "fatol": 1e-9, "maxfev": 300 * k}
        found = minimize(
            loss, simplex[0], (point,), "Nelder-Mead", options=options | {"adaptive": k > 2}
        )
        free = point.free + point.basis @ found.x
        point = point.moved(free, point.value - found.fun)
        if found.fun > -1e-8:
            break
        size = float(np.clip(np.linalg.norm(found.x), 1e-3, 10))
    return point
