"""Where sampling begins: the modes that dispersed starts climb to, and a first mixture on them."""

import numpy as np

from modelcrit.arrays import Array, BoolArray
from modelcrit.inference.mcmc.mixture import Mixture
from modelcrit.inference.mcmc.search import Mode, normal_approximations, on_a_peak, search
from modelcrit.inference.mcmc.target import Target
from modelcrit.inference.optimiser.surface import Surface
from modelcrit.model.parameter import quantiles

CLIMBING_STEPS = 8
STEP_LENGTHS = 4.0 ** np.arange(-5, 2)
MOST_MODES, MOST_FRUITLESS = 16, 3
CROWD, MOST_SWEEPS = 32, 40
# A mode is ignored if its log mass is this far below the greatest.
NEGLIGIBLE = 15.0
# Modes are crossed, and their crosses count, within this much log density of the highest.
CROSSED = 4.0


def find_modes(
    target: Target, near: Array | None, rng: np.random.Generator, start: Array | None = None
) -> list[Mode]:
    """The distinct maxima that the starts lead to. `near` is in free coordinates."""
    if near is not None:
        near = near[rng.choice(len(near), 16)]
        start = near[target(near).argmax()]
    first = search(target, start, [], target.budget // 12)
    assert first is not None
    modes, fruitless = [first], 0
    points, values = _climb(target, first, _dispersed(target, first, rng) if near is None else near)
    while len(points) and fruitless < MOST_FRUITLESS and len(modes) < MOST_MODES:
        apart = _across_a_valley(target, modes[-1], points, values)
        points, values = points[apart], values[apart]
        if not len(points) or target.spent > target.budget / 3:
            break
        best = values.argmax()
        peaks = [mode for mode in modes if mode.regular]
        found = search(target, points[best], peaks, target.budget // 40)
        points, values = np.delete(points, best, axis=0), np.delete(values, best)
        if found is not None and all(
            _across_a_valley(target, mode, found.free[None], np.array([found.value]))[0]
            for mode in modes
        ):
            if found.regular and found.value > max(mode.value for mode in modes) + 1:
                # Starts placed round a minor mode say little about the major one's relatives.
                more, heights = _climb(target, found, _dispersed(target, found, rng))
                points, values = np.vstack([points, more]), np.append(values, heights)
            modes.append(found)
            more, heights = unclaimed_crosses(target, modes)
            points, values = np.vstack([points, more]), np.append(values, heights)
        fruitless += found is not modes[-1] or not modes[-1].regular
    return modes


def unclaimed_crosses(target: Target, modes: list[Mode]) -> tuple[Array, Array]:
    """High points, and their values, that mix the coordinates of two modes but belong to none.

    Where several parameters each have two modes, every combination of them is a mode.
    """
    top = max(mode.value for mode in modes)
    peaks = np.array([mode.free for mode in modes if mode.regular and mode.value > top - CROSSED])
    d = target.n_free
    if len(peaks) < 2:
        return np.empty((0, d)), np.empty(0)
    # Each peak, with one coordinate moved to the lowest or the highest that any peak has there.
    ends = np.array([peaks.min(axis=0), peaks.max(axis=0)])
    points = np.where(np.eye(d, dtype=bool), ends[:, None, None], peaks[:, None]).reshape(-1, d)
    values = target(points)
    apart = values > top - CROSSED
    for mode in modes:
        apart[apart] = _across_a_valley(target, mode, points[apart], values[apart])
    return points[apart], values[apart]


def first_mixture(
    target: Target, modes: list[Mode], near: Array | None, rng: np.random.Generator
) -> Mixture:
    """A component for each mode that has mass. Shares are evened out, as the masses are rough."""
    at_modes = normal_approximations(modes)
    centres, roots = at_modes.centres, at_modes.roots
    if all(mode.regular for mode in modes):
        log_volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        masses, df = [mode.value for mode in modes] + log_volumes, 10.0 + 4 * target.n_free
    else:
        # An edge or a spike says nothing of the width, and the bulk may be nowhere near it.
        scales = np.linalg.norm(roots, axis=2)
        topless = not all(mode.attained for mode in modes)
        if topless:
            plain = target.density.start() if near is None else np.median(near, axis=0)
            centres, scales = np.vstack([centres, plain]), np.vstack([scales, np.ones(len(plain))])
        centres, roots, masses = _settle(target, centres, scales, rng, patient=topless)
        df = 6.0
    kept = masses >= masses.max() - NEGLIGIBLE
    shares = np.maximum(np.exp(masses[kept] - masses.max()), 0.1)
    return Mixture(shares / shares.sum(), centres[kept], roots[kept], df)


def _dispersed(target: Target, mode: Mode, rng: np.random.Generator) -> Array:
    """Starts far out on all sides, draws from the priors, and the mode under common symmetries."""
    d, density = target.n_free, target.density
    reach = np.array([[5], [15], [50]]) * rng.standard_normal((3, d)) / np.sqrt(d)
    offsets = reach @ np.linalg.cholesky(mode.covariance).T
    flipped = mode.free * np.vstack([-np.ones(d), rng.choice([-1, 1], (2, d))])
    singly = mode.free * (1 - 2 * np.eye(d))  # too many to climb from, unless they are high already
    flipped = np.vstack([flipped, singly[target(singly) > mode.value - CROSSED]])
    theta = density.transform.to_natural(mode.free[None])
    from_priors, reversed_arrays = np.repeat(theta, 4, axis=0), theta.copy()
    layout = density.evaluator.layout
    for parameter in layout.parameters:
        columns = layout.slices[parameter.name]
        reversed_arrays[:, columns] = theta[:, columns][:, ::-1]
        if parameter.fixed is None and parameter.has_prior_quantiles:
            draws = quantiles(parameter.prior, rng.random((4, *parameter.shape)))
            from_priors[:, columns] = draws.reshape(4, -1)
    natural = density.transform.to_free(np.vstack([from_priors, reversed_arrays]))
    swapped = mode.free.copy()  # relabels a mixture whose means are separate parameters
    linear = ~Surface(density).logarithmic
    swapped[linear] = swapped[linear][::-1]
    points = np.vstack([mode.free + offsets, mode.free - offsets, flipped, swapped, natural])
    return points[np.isfinite(points).all(axis=1)]


def _climb(target: Target, mode: Mode, points: Array) -> tuple[Array, Array]:
    """Move all points uphill at once. Returns those that have not reached `mode`, with values."""
    d = target.n_free
    shape = normal_approximations([mode])
    root = shape.roots[0]
    values = target(points)
    for step in range(CLIMBING_STEPS + 1):
        away = (values > -np.inf) & ~on_a_peak([mode], points, values)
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


def _across_a_valley(target: Target, mode: Mode, points: Array, values: Array) -> BoolArray:
    """Whether the density dips on the straight way from each point to `mode`, or ends lower."""
    fractions = np.array([0.01, 0.04, 0.12, 0.3, 0.5, 0.7, 0.9])[:, None]
    path = points[:, None] + fractions * (mode.free - points)[:, None]
    heights = target(path.reshape(-1, target.n_free)).reshape(len(points), len(fractions))
    heights = np.column_stack([values, heights])
    before = np.minimum(np.maximum.accumulate(heights, axis=1), mode.value)
    return np.asarray((heights < before - 0.5).any(axis=1) | (values > mode.value + 0.5))


def _settle(
    target: Target, starts: Array, scales: Array, rng: np.random.Generator, patient: bool
) -> tuple[Array, Array, Array]:
    """Let a crowd spread from each start, one coordinate at a time, with self-tuning steps.

    Returns each crowd's centre, the root of its covariance, and its rough log mass. If `patient`,
    scale parameters wait until the rest have spread, or they would shrink into a funnel's neck.
    """
    d = target.n_free
    values = target(starts)
    possible = values > -np.inf
    points = np.repeat(starts[possible, None], CROWD, axis=1)
    values, scales = np.repeat(values[possible, None], CROWD, axis=1), scales[possible]
    waiting, accepted = Surface(target.density).logarithmic & patient, np.zeros_like(scales)
    for sweep in range(MOST_SWEEPS):
        before = values.mean(axis=1)
        for j in np.flatnonzero(~waiting | (sweep >= MOST_SWEEPS // 3)):
            trial = points.copy()
            trial[..., j] += scales[:, j, None] * rng.standard_cauchy(values.shape)
            heights = target(trial.reshape(-1, d)).reshape(values.shape)
            accept = heights > values - rng.standard_exponential(values.shape)
            points[accept], values[accept] = trial[accept], heights[accept]
            accepted[:, j] = accept.mean(axis=1)
            scales[:, j] *= np.exp(4 * (accepted[:, j] - 0.4))
        # A crowd that cannot move at all is on a spike, whose width is unknown but tiny.
        masses = values.mean(axis=1) + np.log(scales).sum(axis=1) - 1e6 * (accepted == 0).sum(1)
        calm = (abs(accepted - 0.4) < 0.3).all(axis=1) & (values.mean(axis=1) < before + 0.2)
        if not patient and sweep >= 3 * d and calm.all():
            break
    centres = np.median(points, axis=1)
    offsets = ((points - centres[:, None]) / scales[:, None]).clip(-1e3, 1e3)
    shapes = offsets.mT @ offsets / CROWD + np.eye(d) / 100
    shapes += d / CROWD * np.eye(d) * shapes  # so few points overstate the correlations
    return centres, scales[:, :, None] * np.linalg.cholesky(shapes), masses
