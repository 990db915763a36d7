"""Where sampling begins: the modes that dispersed starts climb to, and walkers spread round them."""

import numpy as np

from modelcrit.arrays import Array
from modelcrit.inference.mcmc.mixture import Mixture
from modelcrit.inference.mcmc.target import Target
from modelcrit.inference.optimise import Maximum, Status, find_maximum
from modelcrit.model.parameter import quantiles

CLIMBING_STEPS = 8
STEP_LENGTHS = 4.0 ** np.arange(-5, 2)
MOST_SEARCHES = 6
# A mode is ignored if its log mass is this far below the greatest.
NEGLIGIBLE = 15.0


def find_modes(target: Target, near: Array | None, rng: np.random.Generator) -> list[Maximum]:
    """The maxima of the density that matter, the first found first. `near` is in free units."""
    start = None
    if near is not None:
        near = near[rng.choice(len(near), 16)]
        start = near[target(near).argmax()]
    modes = [find_maximum(target.density, start, thorough=False)]
    points = _dispersed(target, modes[0], rng) if near is None else near
    points, values = _climb(target, modes[0], points)
    for _ in range(MOST_SEARCHES):
        apart = _across_a_valley(target, modes[-1], points, values)
        points, values = points[apart], values[apart]
        if not len(points):
            break
        best = values.argmax()
        found = find_maximum(target.density, points[best], thorough=False)
        points, values = np.delete(points, best, axis=0), np.delete(values, best)
        here = found.free[None], np.array([found.value])
        if all(_across_a_valley(target, mode, *here)[0] for mode in modes):
            modes.append(found)
    masses = _log_masses(modes)
    return [m for m, mass in zip(modes, masses, strict=True) if mass > masses.max() - NEGLIGIBLE]


def laplace_mixture(modes: list[Maximum]) -> Mixture:
    """A component at each mode. Shares are evened out, since the masses are rough."""
    masses = _log_masses(modes)
    shares = np.maximum(np.exp(masses - masses.max()), 0.1)
    centres = np.array([mode.free for mode in modes])
    roots = np.linalg.cholesky([mode.covariance for mode in modes])
    return Mixture(shares / shares.sum(), centres, roots, df=10.0 + 4 * centres.shape[1])


def _log_masses(modes: list[Maximum]) -> Array:
    return np.array([mode.value + np.linalg.slogdet(mode.covariance)[1] / 2 for mode in modes])


def _dispersed(target: Target, mode: Maximum, rng: np.random.Generator) -> Array:
    """Starts far out on all sides, draws from the priors, and the mode under common symmetries."""
    d, density = target.n_free, target.density
    reach = np.array([[5], [15], [50]]) * rng.standard_normal((3, d)) / np.sqrt(d)
    offsets = reach @ np.linalg.cholesky(mode.covariance).T
    flipped = mode.free * np.vstack([-np.ones(d), rng.choice([-1, 1], (2, d))])
    theta = density.transform.to_natural(mode.free[None])
    from_priors, reversed_arrays = np.repeat(theta, 4, axis=0), theta.copy()
    layout = density.evaluator.layout
    for parameter in layout.parameters:
        columns = layout.slices[parameter.name]
        reversed_arrays[:, columns] = theta[:, columns][:, ::-1]
        if parameter.fixed is None and hasattr(parameter.prior, "cdf"):
            draws = quantiles(parameter.prior, rng.random((4, *parameter.shape)))
            from_priors[:, columns] = draws.reshape(4, -1)
    natural = density.transform.to_free(np.vstack([from_priors, reversed_arrays]))
    points = np.vstack([mode.free + offsets, mode.free - offsets, flipped, natural])
    return points[np.isfinite(points).all(axis=1)]


def _climb(target: Target, mode: Maximum, points: Array) -> tuple[Array, Array]:
    """Move all points uphill at once. Returns those that have not reached `mode`, with values."""
    d = target.n_free
    root = np.linalg.cholesky(mode.covariance)
    shape = Mixture(np.ones(1), mode.free[None], root[None], df=1)
    values = target(points)
    for step in range(CLIMBING_STEPS + 1):
        away = (values > -np.inf) & (shape.distances(points)[0] > 4 + d)
        points, values = points[away], values[away]
        if not len(points) or step == CLIMBING_STEPS:
            break
        nudged = target((points[:, None] + 1e-3 * root.T).reshape(-1, d)).reshape(-1, d)
        slopes = np.nan_to_num((nudged - values[:, None]) / 1e-3, neginf=0)
        # No step goes much further than back to the mode, however steep the slope is.
        reach = np.sqrt(shape.distances(points)[0] / ((slopes**2).sum(axis=1) + 1e-300))
        moves = (np.minimum(reach, 16)[:, None] * slopes) @ root.T
        trials = points[:, None] + np.append(STEP_LENGTHS, 0)[:, None] * moves[:, None]
        heights = target(trials.reshape(-1, d)).reshape(len(points), -1)
        points, values = trials[np.arange(len(points)), heights.argmax(axis=1)], heights.max(axis=1)
    return points, values


def _across_a_valley(target: Target, mode: Maximum, points: Array, values: Array) -> Array:
    """Whether the density dips on the straight way from each point to `mode`."""
    fractions = np.array([0.01, 0.04, 0.12, 0.3, 0.5, 0.7, 0.9])[:, None]
    path = points[:, None] + fractions * (mode.free - points)[:, None]
    heights = target(path.reshape(-1, target.n_free)).reshape(len(points), len(fractions))
    heights = np.column_stack([values, heights])
    before = np.minimum(np.maximum.accumulate(heights, axis=1), mode.value)
    return np.asarray((heights < before - 0.5).any(axis=1))


def settle(target: Target, points: Array, scales: Array, rng: np.random.Generator) -> Array:
    """Let walkers find the posterior's bulk, one coordinate at a time, from any rough `scales`."""
    points, scales = points.copy(), scales.copy()
    values = target(points)
    for _ in range(30):
        for j in range(target.n_free):
            trial = points.copy()
            trial[:, j] += scales[j] * rng.standard_cauchy(len(points))
            heights = target(trial)
            accept = heights > values - rng.standard_exponential(len(points))
            points[accept], values[accept] = trial[accept], heights[accept]
            scales[j] *= np.exp(4 * (accept.mean() - 0.4))
    return points
