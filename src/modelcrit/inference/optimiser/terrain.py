"""Which coordinates may hold other peaks, from a few points on a line through a known one.

Along a regular coordinate the units' terms keep changing in one pattern, and their sum falls ever
faster. Along a rugged one the pattern turns. A bent one keeps its pattern, but not that fall.
"""

import math
from typing import NamedTuple

import numpy as np

from modelcrit.arrays import Array, IntArray
from modelcrit.inference.optimiser.curvature import both_ways
from modelcrit.inference.optimiser.objective_function import Objective, Point
from modelcrit.inference.optimiser.outer_product import MOST_TERMS_HELD

NEAR_OFFSETS = np.array([-9.0, -3, 0, 3, 9])  # in standard errors of a single unit
NEAR_GAPS = np.diff(NEAR_OFFSETS)
FURTHEST_NEAR_LOG = 3.0
FAR_LEVELS = np.array([0.01, 0.09, 0.23, 0.41, 0.6, 0.78, 0.92, 0.99])  # uneven, against aliasing
LEAST_COSINE = 0.5  # between successive changes: near 1 if regular, and 0 or less if rugged
HEAVY_TAIL_FALL = 5.0  # for each unit, at the last offset: 40 for a normal, and 4 for a Cauchy
STEEPENING = 1.2  # the least growth in slope that chance seldom gives a change point
# A second peak that mirrors the first shows no new pattern, but bends the line between these too.
FAR_OFFSETS = np.array([27.0, 81.0])
OUTWARD_GAPS = np.diff([*NEAR_OFFSETS[NEAR_OFFSETS >= 0], *FAR_OFFSETS])
LEAST_GROWTH, SLOW_GROWTH, FAST_GROWTH = 0.99, 1.8, 2.2  # in slope, gap by gap; a parabola's is 3
POWER_GROWTH = 5.0, 1e4  # an exponential that starts so fast ends far faster
PARABOLIC = 1e-3  # relative, in the fall at the last of them
SECOND_RISE = 0.01  # in log density; more than rounding, on a way that should be all downhill
SKETCH_SIZE = 128  # random sums of terms, which give distances to about 6%


class Terrain(NamedTuple):
    rugged: IntArray  # the coordinates that need a scan
    bent: IntArray  # the others that may hold a second peak all the same
    hint: bool  # whether any line at all is rugged


def terrain_round(objective: Objective, centre: Point) -> Terrain:
    """`centre` has a full basis. Coordinates that get no line of their own share two oblique ones."""
    d, n, scanned = len(centre.free), objective.n_units, objective.scanned()
    axes = np.diag(conditional_errors(centre) * math.sqrt(n))
    far = _far_falls(objective, centre, axes, scanned[~objective.logarithmic[scanned]])
    owners = [j for j in scanned.tolist() if j not in far or far[j] is not None]
    axes = axes[owners]
    if len(scanned) < d:
        mixed = np.random.default_rng(0).normal(size=(2, d)) * math.sqrt(n / d)
        axes, owners = np.vstack([axes, mixed @ centre.basis.T]), [*owners, -1, -1]
    logs = NEAR_OFFSETS[-1] * np.abs(axes * objective.logarithmic).max(axis=1, keepdims=True)
    shrunk = 1 / np.maximum(logs / FURTHEST_NEAR_LOG, 1)
    lines = list(centre.free + NEAR_OFFSETS[NEAR_OFFSETS != 0, None] * (axes * shrunk)[:, None])
    before = [int((NEAR_OFFSETS < 0).sum())] * len(axes)
    for j, quantiles in objective.ranges().items():
        places = np.unique(quantiles(FAR_LEVELS))
        places = places[np.isfinite(places) & (places != centre.free[j])]
        lines.append(along_axis(centre, j, places))
        owners.append(j)
        before.append(int((places < centre.free[j]).sum()))
    values, terms = values_and_terms(objective, np.vstack([centre.free, *lines]), sketch=False)
    rugged, bent, first = set[int](), set[int](), 1
    for i, (owner, line, position) in enumerate(zip(owners, lines, before, strict=True)):
        rows = [*range(first, first + position), 0, *range(first + position, first + len(line))]
        first += len(line)
        if owner in rugged:
            continue
        near = i < len(axes)
        # A logarithm that one unit pins down so well is a location's, whose shape it distorts.
        distorted = near and objective.logarithmic[owner] and shrunk[i, 0] == 1
        if distorted or (near and _bends(values[rows] / n, shrunk[i, 0], far.get(owner))):
            bent.add(owner)
        if near and _steepens(values[rows]):
            continue
        linear = near and owner >= 0 and not objective.logarithmic[owner]
        heavy = linear and _is_heavy_tailed(values[rows] / n)
        if heavy or _is_rugged(values[rows], terms[rows], position):
            rugged.add(owner)
    to_scan, to_walk = (np.array(sorted(some - {-1}), np.intp) for some in (rugged, bent - rugged))
    return Terrain(to_scan, to_walk, bool(rugged))


def _far_falls(
    objective: Objective, centre: Point, axes: Array, chosen: IntArray
) -> dict[int, Array | None]:
    """For each chosen coordinate, the (side, far offset) falls per unit; None if it is a parabola."""

    def falls(coordinates: IntArray, offset: float) -> Array:
        values = both_ways(objective, centre.free, -offset * axes[coordinates])
        return (centre.value - values.T) / objective.n_units

    furthest = falls(chosen, FAR_OFFSETS[1])
    curved = ~(np.abs(furthest / (FAR_OFFSETS[1] ** 2 / 2) - 1) < PARABOLIC).all(axis=1)
    both = np.stack([falls(chosen[curved], FAR_OFFSETS[0]), furthest[curved]], axis=2)
    return dict.fromkeys(chosen.tolist()) | dict(zip(chosen[curved].tolist(), both, strict=True))


def _bends(mean_terms: Array, shrunk: float, far: Array | None) -> bool:
    """Whether the slope on the way out ever lessens, or all but levels off and then grows again.

    Or whether it grows at once as a high power does, which may have several roots close together.
    """
    middle = len(mean_terms) // 2
    falls = mean_terms[middle] - np.array([mean_terms[middle::-1], mean_terms[middle:]])
    falls = falls if far is None else np.hstack([falls, far])
    slopes = (falls[:, 1:] - falls[:, :-1]) / OUTWARD_GAPS[: falls.shape[1] - 1]
    # The first growth is from the slope within one offset, which the peak's curvature gives.
    growth = slopes / np.hstack([np.full((2, 1), shrunk**2 / 2), slopes[:, :-1]])
    levelled = np.logical_or.accumulate(growth < SLOW_GROWTH, axis=1)
    power = (
        far is not None and growth[:, 0].max() > POWER_GROWTH[0] and growth.max() < POWER_GROWTH[1]
    )
    return bool(
        power or (growth[:, 1:] < LEAST_GROWTH).any() or (levelled & (growth > FAST_GROWTH)).any()
    )


def _is_rugged(values: Array, terms: Array, centre: int) -> bool:
    """Whether a line rises again away from its `centre`, or its terms turn at a third of its points."""
    rises = values[1:] - values[:-1]
    rises[:centre] *= -1
    if (rises > SECOND_RISE).any():
        return True
    judged = np.isfinite(rises[1:] + rises[:-1])
    if 0 < centre <= len(judged):
        judged[centre - 1] = False  # at a maximum, even a regular line turns
    changes = terms[1:] - terms[:-1]
    turning = judged & ~(_cosines(changes) > LEAST_COSINE)
    if turning.any():  # one huge term must not decide it
        turning &= ~(_cosines(np.tanh(changes)) > LEAST_COSINE)
    return bool(turning.any() and 3 * turning.sum() >= judged.sum())


def _steepens(values: Array) -> bool:
    """Whether a near line falls ever faster both ways, as any log-concave density does."""
    slopes = (values[1:] - values[:-1]) / NEAR_GAPS
    return bool(slopes[0] > STEEPENING * slopes[1] > 0 > STEEPENING * slopes[2] > slopes[3])


def _is_heavy_tailed(mean_terms: Array) -> bool:
    """Whether a near line falls little, and ever more slowly, as if each unit had a peak of its own."""
    slopes = np.diff(mean_terms) / NEAR_GAPS
    shallow = (mean_terms.max() - mean_terms[[0, -1]] < HEAVY_TAIL_FALL).all()
    return bool(shallow and np.diff(slopes).max() > SECOND_RISE)


def _cosines(changes: Array) -> Array:
    products = changes @ changes.T
    sizes = np.sqrt(products.diagonal())
    return np.asarray(np.abs(products.diagonal(1)) / sizes[1:] / sizes[:-1])


def conditional_errors(centre: Point) -> Array:
    """Each coordinate's standard error with the others held still."""
    sizes = np.linalg.norm(centre.basis, axis=1)
    return np.asarray(sizes / np.linalg.norm(np.linalg.inv(centre.basis / sizes[:, None]), axis=0))


def along_axis(centre: Point, j: int, places: Array) -> Array:
    points = np.tile(centre.free, (len(places), 1))
    points[:, j] = places
    return points


def values_and_terms(
    objective: Objective, points: Array, sketch: bool = True
) -> tuple[Array, Array]:
    """Values, and terms that stand for all: a spread of the units, or sums with random signs."""
    batch = max(1, MOST_TERMS_HELD // 8 // objective.n_units)
    values, kept = [], []
    for start in range(0, len(points), batch):
        terms = objective.by_unit(points[start : start + batch])
        values.append(terms.sum(axis=1))
        n = terms.shape[1]
        if not sketch:
            terms = np.ascontiguousarray(terms[:, :: 1 + n // (32 * SKETCH_SIZE)])
        elif n > SKETCH_SIZE:
            signed = terms * np.random.default_rng(0).choice([-1, 1], n)
            terms = np.add.reduceat(signed, np.arange(SKETCH_SIZE) * n // SKETCH_SIZE, axis=1)
        kept.append(terms)
    return np.concatenate(values), np.concatenate(kept)
