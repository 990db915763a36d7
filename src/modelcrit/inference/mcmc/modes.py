"""Where sampling begins: the modes that a survey of the priors' range and dispersed starts lead to."""

import attrs
import numpy as np

from modelcrit.arrays import Array, BoolArray, IntArray
from modelcrit.inference.mcmc.search import Mode, normal_approximations, on_a_peak, search
from modelcrit.inference.mcmc.target import Target
from modelcrit.inference.optimiser.global_search import Survey, survey
from modelcrit.inference.optimiser.neighbours import neighbouring_peaks
from modelcrit.inference.optimiser.objective_function import Point
from modelcrit.inference.optimiser.terrain import terrain_round

CLIMBING_STEPS = 8
STEP_LENGTHS = 4.0 ** np.arange(-1, 2), 4.0 ** np.arange(-5, -1)  # the long ones, then the short
MOST_MODES, MOST_FRUITLESS = 16, 3
DISPERSION = np.array([[5], [15], [50]])  # how far out starts lie, in standard deviations
# Shares of the budget: for the first climb, each later one, each survey, and all of them.
FIRST_SHARE, LATER_SHARE, SURVEY_SHARE, TOTAL_SHARE = 1 / 12, 1 / 40, 1 / 12, 1 / 3
# In log density:
CROSSED = 4.0  # modes this near the highest exchange coordinates, and such points count
SURVEYED = 10.0  # a survey's points this near the highest are climbed from
OVERTAKING = 1.0  # a mode this much above the rest has starts placed round it afresh
VALLEY = 0.5  # the least dip that parts two modes


@attrs.define(eq=False)
class ModeSearch:
    """The distinct maxima found, the last survey, and the `Terrain` on which it was made."""

    modes: list[Mode]
    survey: Survey | None = None
    rugged: IntArray = attrs.field(factory=lambda: np.empty(0, np.intp))
    bent: IntArray = attrs.field(factory=lambda: np.empty(0, np.intp))

    @property
    def highest(self) -> float:
        return max(mode.value for mode in self.modes)


def find_modes(
    target: Target, near: Array | None, rng: np.random.Generator, start: Array | None = None
) -> ModeSearch:
    """Climbs from the highest waiting point that is behind a valley, while that finds new modes.

    `near` holds draws of a similar posterior, in free coordinates.
    """
    if near is not None:
        near = near[rng.choice(len(near), MOST_MODES)]
        start = near[target(near).argmax()]
    first = search(target, start, [], int(FIRST_SHARE * target.budget))
    assert first is not None
    found, fruitless = ModeSearch([first]), 0
    modes, limit = found.modes, target.spent + TOTAL_SHARE * target.budget
    starts = _dispersed(target, first, rng) if near is None else near
    points, values = _joined(_climb(target, first, starts), _surveyed(target, found, first))
    while len(points) and fruitless < MOST_FRUITLESS and len(modes) < MOST_MODES:
        points, values = _unclaimed(target, modes[-1:], points, values)
        if not len(points) or target.spent > limit:
            break
        best, highest = values.argmax(), found.highest
        # A start about as high as a known peak is near its own top, wherever its probes may stray.
        peaks = [m for m in modes if m.regular and m.value > values[best] + OVERTAKING]
        mode = search(target, points[best], peaks, int(LATER_SHARE * target.budget))
        points, values = np.delete(points, best, axis=0), np.delete(values, best)
        if mode is None or not len(
            _unclaimed(target, modes, mode.free[None], np.array([mode.value]))[0]
        ):
            fruitless += 1
            continue
        modes.append(mode)
        more = [unclaimed_crosses(target, modes)]
        if mode.value > highest + OVERTAKING:
            # Starts placed round a minor mode say little about the major one's relatives.
            more.append(_surveyed(target, found, mode))
            if mode.regular:
                more.append(_climb(target, mode, _dispersed(target, mode, rng)))
        elif mode.attained:
            more.append(_neighbours(target, found, mode))
        points, values = _joined((points, values), *more)
        fruitless += not mode.regular
    return found


def _joined(*groups: tuple[Array, Array]) -> tuple[Array, Array]:
    points, values = zip(*groups, strict=True)
    return np.concatenate(points), np.concatenate(values)


def _as_point(mode: Mode) -> Point:
    root = normal_approximations([mode]).roots[0]
    return Point(mode.free, mode.value, np.arange(len(mode.free)), root)


def _neighbours(target: Target, found: ModeSearch, mode: Mode) -> tuple[Array, Array]:
    """The tops of other modes along the bent coordinates, and their values."""
    tops = neighbouring_peaks(target.objective, _as_point(mode), found.bent)
    return _unclaimed(target, found.modes, *tops) if len(tops[0]) else tops


def _surveyed(target: Target, found: ModeSearch, mode: Mode) -> tuple[Array, Array]:
    """The high points, and their values, that the optimiser's searches find round a mode."""
    if not mode.attained:
        return np.empty((0, target.n_free)), np.empty(0)
    objective, centre = target.objective, _as_point(mode)
    (found.rugged, found.bent, _), found.survey = terrain_round(objective, centre), None
    neighbours = _neighbours(target, found, mode)
    if not len(found.rugged):
        return neighbours
    found.survey = survey(objective, centre, found.rugged, int(SURVEY_SHARE * target.budget))
    points, values = found.survey.points, found.survey.values
    high = values > values.max(initial=mode.value) - SURVEYED
    return _joined(_unclaimed(target, found.modes, points[high], values[high]), neighbours)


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
    return _unclaimed(target, modes, points[values > top - CROSSED], values[values > top - CROSSED])


def _unclaimed(
    target: Target, modes: list[Mode], points: Array, values: Array
) -> tuple[Array, Array]:
    apart = np.ones(len(points), dtype=bool)
    for mode in modes:
        apart[apart] = _across_a_valley(target, mode, points[apart], values[apart])
    return points[apart], values[apart]


def _dispersed(target: Target, mode: Mode, rng: np.random.Generator) -> Array:
    """Starts far out on all sides, and the mode under common symmetries."""
    d, density = target.n_free, target.density
    reach = DISPERSION * rng.standard_normal((3, d)) / np.sqrt(d)
    offsets = reach @ np.linalg.cholesky(mode.covariance).T
    flipped = mode.free * np.vstack([-np.ones(d), rng.choice([-1, 1], (2, d))])
    singly = mode.free * (1 - 2 * np.eye(d))  # too many to climb from, unless they are high already
    flipped = np.vstack([flipped, singly[target(singly) > mode.value - CROSSED]])
    layout, theta = density.evaluator.layout, density.transform.to_natural(mode.free[None])
    theta = np.hstack([theta[:, columns][:, ::-1] for columns in layout.slices.values()])
    natural = density.transform.to_free(theta)
    swapped = mode.free.copy()  # relabels a mixture whose means are separate parameters
    linear = ~target.objective.logarithmic
    swapped[linear] = swapped[linear][::-1]
    points = np.vstack([mode.free + offsets, mode.free - offsets, flipped, swapped, natural])
    return np.unique(points[np.isfinite(points).all(axis=1)], axis=0)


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
        points, values = _best_along(target, points, values, moves)
    return points, values


def _best_along(target: Target, starts: Array, values: Array, moves: Array) -> tuple[Array, Array]:
    """Each point's best step. Short ones are tried only where the long ones ask for them."""
    points, values, rows = starts.copy(), values.copy(), np.arange(len(starts))
    for lengths in STEP_LENGTHS:
        trials = starts[rows, None] + lengths[:, None] * moves[rows, None]
        heights = target(np.concatenate(trials)).reshape(len(rows), -1)
        best, highest = heights.argmax(axis=1), heights.max(axis=1)
        better = highest > values[rows]
        points[rows[better]], values[rows[better]] = trials[better, best[better]], highest[better]
        if not len(rows := rows[~better | (best == 0)]):
            break
    return points, values


def _across_a_valley(target: Target, mode: Mode, points: Array, values: Array) -> BoolArray:
    """Whether the density dips on the straight way from each point to `mode`, or ends lower."""
    fractions = np.array([0.01, 0.04, 0.12, 0.3, 0.5, 0.7, 0.9])[:, None]
    path = points[:, None] + fractions * (mode.free - points)[:, None]
    heights = target(path.reshape(-1, target.n_free)).reshape(len(points), len(fractions))
    heights = np.column_stack([values, heights])
    before = np.minimum(np.maximum.accumulate(heights, axis=1), mode.value)
    return np.asarray((heights < before - VALLEY).any(axis=1) | (values > mode.value + VALLEY))
