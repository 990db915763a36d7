"""The survey of rugged coordinates, which optimiser and sampler share.

Along a frequency, a change point or the place of a peak, the pattern of the units' terms turns, and
how fast it turns says how fine a grid must be.
"""

import math

import attrs
import numpy as np

from modelcrit.arrays import Array, BoolArray, IntArray
from modelcrit.inference.optimiser.objective_function import Objective, Point
from modelcrit.inference.optimiser.outer_product import climb_together
from modelcrit.inference.optimiser.terrain import (
    SECOND_RISE,
    along_axis,
    conditional_errors,
    values_and_terms,
)

FIRST_LEVELS = np.clip((np.arange(33) + 0.3 * np.sin(np.arange(33) ** 2)) / 32, 1e-6, 1 - 1e-6)
UNDECLARED_REACH, UNDECLARED_LOG_REACH = 100.0, 5.0  # where there is no range; units as above
RESOLUTION = 0.5  # neighbours' terms differ by at most this share of unrelated points' difference
NEIGHBOURS = 3  # on each side of a cell of the grid; seven chance agreements in a row are rare
FINEST_DIFFERENCE = 1.0  # near the top, by at most this much log density
MOST_BISECTIONS = 14  # a jump is then placed to 2e-6 of the range
PLUNGE = 10.0  # times the fall from the top to the upper quartile
LEAST_RIPPLES = 5  # maxima in the outer half of an undeclared range, for there to be more beyond
SEPARABLE_SHARE = 0.8  # by chance alone it would be a half

# The work allowed for one survey: evaluations, which are fewer where each has many terms.
TERMS_ALLOWED, LEAST_EVALUATIONS, MOST_EVALUATIONS = 40_000_000, 3000, 60_000
MOST_REFITTED, MOST_STARTS = 400, 32
SAME_PLACE = 2.0  # in standard errors


@attrs.frozen(eq=False)
class Survey:
    """Promising points, best first, and the coordinates whose peaks could not all be looked at."""

    points: Array
    values: Array
    unresolved: IntArray


def survey(
    objective: Objective, centre: Point, rugged: IntArray, most: int = MOST_EVALUATIONS
) -> Survey:
    """Scans each rugged coordinate and all together, and refits the rest at the best places."""
    allowed = min(most, max(TERMS_ALLOWED // objective.n_units, LEAST_EVALUATIONS))
    scans = [_scan(objective, centre, j, allowed // (3 * len(rugged))) for j in rugged]
    unresolved = np.array([not scan.complete for scan in scans])
    groups = [
        (along_axis(centre, j, s.places), s.values) for j, s in zip(rugged, scans, strict=True)
    ]
    if len(rugged) > 1:
        points, values, sparse = _design(objective, centre, rugged, scans, allowed // 3)
        groups.append((points, values))
        unresolved |= sparse
    steps = 5  # of scoring, at most, that each refitted point costs on average
    count = min(MOST_REFITTED, allowed // (3 * steps * (len(centre.free) + 4) * len(groups)) + 8)
    chosen = [(points[rows], v[rows]) for points, v in groups for rows in [_promising(v, count)]]
    chosen += [_from_defaults(objective, centre, rugged, points, count) for points, _ in groups]
    # Where the density never reads them, as a likelihood never reads a hyperparameter, every refit
    # would be the same.
    if all((v == v[:1]).all() for _, v in (*groups, *chosen)):
        return Survey(centre.free[None][:0], np.empty(0), rugged[:0])
    points, values = (np.concatenate(parts) for parts in zip(*chosen, strict=True))

    held = centre
    for j in rugged:
        held = held.holding(j)
    points, values = climb_together(objective, points, values, held.basis, steps=4)
    for kept, more in ((max(len(points) // 3, MOST_STARTS), 2), (MOST_STARTS, 4)):
        rows = _distinct(centre, rugged, points, values, kept)
        points, values = climb_together(objective, points[rows], values[rows], centre.basis, more)
    rows = _distinct(centre, rugged, points, values, MOST_STARTS)
    return Survey(points[rows], values[rows], rugged[unresolved])


@attrs.frozen(eq=False)
class _Scan:
    """One coordinate's grid. `cells` counts the stretches of it that are unrelated to each other."""

    places: Array
    values: Array
    cells: float
    complete: bool


def _scan(objective: Objective, centre: Point, j: int, most: int) -> _Scan:
    """Bisects a grid until neighbours are alike, and more finely wherever the top might be."""
    quantiles, here = objective.ranges().get(j), centre.free[j]
    reach = UNDECLARED_REACH * math.sqrt(objective.n_units) * conditional_errors(centre)[j]
    reach = UNDECLARED_LOG_REACH if objective.logarithmic[j] else reach
    places = quantiles(FIRST_LEVELS) if quantiles else here + reach * (2 * FIRST_LEVELS - 1)
    places = np.union1d(places[np.isfinite(places)], [here])
    values, sketches = values_and_terms(objective, along_axis(centre, j, places))
    possible = values > -np.inf
    typical = np.quantile(values[possible], 0.75, method="nearest")
    floor = typical - PLUNGE * (values.max() - typical + 1)  # below it, nothing needs resolving
    # A few terms differ far more between the top and anywhere else than between two other places.
    usual = np.median(sketches[values >= floor], axis=0)
    reference = usual if objective.has_few_terms else sketches[places.searchsorted(here)]
    distances = np.linalg.norm(sketches - reference, axis=1)
    unrelated = max(float(np.median(distances[values >= floor])), FINEST_DIFFERENCE)
    complete = True
    for bisections in range(MOST_BISECTIONS + 1):
        gaps = np.fmin(np.linalg.norm(np.diff(sketches, axis=0), axis=1), 2 * unrelated)
        higher = np.maximum(values[1:], values[:-1])
        gaps[(higher < floor) | ~np.isfinite(np.diff(values))] = 0
        coarse = gaps > RESOLUTION * unrelated
        if objective.has_few_terms:  # they often agree by chance, so the neighbours must agree too
            coarse = np.convolve(coarse, np.ones(2 * NEIGHBOURS + 1))[NEIGHBOURS:-NEIGHBOURS] > 0
        wanted = coarse | ((higher + gaps > values.max()) & (gaps > FINEST_DIFFERENCE))
        if len(places) + wanted.sum() > most:
            complete = not coarse.any() or len(places) + int(coarse.sum()) <= most
            wanted = coarse & complete
        if not wanted.any() or bisections == MOST_BISECTIONS:
            break
        after = np.flatnonzero(wanted) + 1
        middles = (places[after - 1] + places[after]) / 2
        new_values, new_sketches = values_and_terms(objective, along_axis(centre, j, middles))
        places, values = np.insert(places, after, middles), np.insert(values, after, new_values)
        sketches = np.insert(sketches, after, new_sketches, axis=0)
    if not quantiles:
        complete &= not _ripples_on(values[np.abs(places - here) > reach / 2], values.max(), floor)
    return _Scan(places, values, 1 + float(np.minimum(gaps / unrelated, 1).sum()), complete)


def _ripples_on(outer: Array, top: float, floor: float) -> bool:
    """Whether peaks go on to the ends of a scan, and are not just repeats of its top, as a phase's are."""
    inner = outer[1:-1]
    peaks = (inner > np.maximum(outer[:-2], outer[2:]) + SECOND_RISE) & (inner > floor)
    return bool(peaks.sum() >= LEAST_RIPPLES and outer.max() < top - FINEST_DIFFERENCE)


def _design(
    objective: Objective, centre: Point, rugged: IntArray, scans: list[_Scan], most: int
) -> tuple[Array, Array, BoolArray]:
    """Sobol' points over the scans' grids, their values, and the coordinates that they cover thinly.

    A coordinate whose present value is good wherever the others are needs no joint cover.
    """
    from scipy.stats import qmc

    cells = np.array([scan.cells for scan in scans])
    power = int(np.log2(np.clip(4 * cells.prod(), 128, max(most, 128))))
    levels = qmc.Sobol(len(rugged), seed=0).random_base2(power)
    points = np.tile(centre.free, (len(levels), 1))
    for j, scan, column in zip(rugged, scans, levels.T, strict=True):
        points[:, j] = np.interp(column, np.linspace(0, 1, len(scan.places)), scan.places)
    values, joint = objective(points), np.zeros(len(rugged), bool)
    if cells.prod() > len(points):
        for i, j in enumerate(rugged):
            restored = np.where(np.arange(len(centre.free)) == j, centre.free, points[:64])
            joint[i] = (objective(restored) >= values[:64]).mean() < SEPARABLE_SHARE
    return points, values, joint & (cells[joint].prod() > len(points))


def _promising(values: Array, count: int) -> IntArray:
    """The highest, an even spread, and the lowest: a pattern that fits with the opposite sign."""
    possible = np.flatnonzero(values > -np.inf)
    if len(possible) <= count:
        return possible
    order = possible[np.argsort(-values[possible])]
    spread = possible[np.linspace(0, len(possible) - 1, count // 4).astype(np.intp)]
    return np.unique(np.concatenate([order[: count // 2], spread, order[-(count // 4) :]]))


def _from_defaults(
    objective: Objective, centre: Point, rugged: IntArray, points: Array, count: int
) -> tuple[Array, Array]:
    """An even spread of the points, with sizes at their defaults, and the values there.

    At a false peak a component's size can be huge or of the wrong sign, and no refit recovers.
    """
    undetermined = np.abs(centre.free - objective.origin) < SAME_PLACE * np.linalg.norm(
        centre.basis, axis=1
    )
    coordinates = np.arange(len(centre.free))
    reset = undetermined | np.isin(coordinates, list(objective.ranges()))
    reset &= ~objective.logarithmic & ~np.isin(coordinates, rugged)
    if not reset.any():
        return points[:0], np.empty(0)
    rows = np.unique(np.linspace(0, len(points) - 1, count).astype(np.intp))
    points = np.where(reset, objective.origin, points[rows])
    values = objective(points)
    return points[values > -np.inf], values[values > -np.inf]


def _distinct(centre: Point, rugged: IntArray, points: Array, values: Array, most: int) -> IntArray:
    """The rows of the highest points that are apart from each other, and from a higher `centre`."""
    errors = np.linalg.norm(centre.basis, axis=1)[rugged]
    places = ((points - centre.free)[:, rugged]) / np.minimum(
        errors, 3 * conditional_errors(centre)[rugged]
    )
    left = (np.abs(places).max(axis=1) > SAME_PLACE) | (values > centre.value + SECOND_RISE)
    rows: list[int] = []
    for row in np.argsort(-values):
        if left[row] and len(rows) < most:
            rows.append(row)
            left &= np.abs(places - places[row]).max(axis=1) > SAME_PLACE
    return np.array(rows, dtype=np.intp)
