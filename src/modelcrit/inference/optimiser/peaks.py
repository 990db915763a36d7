"""One local search, carried through to a verdict.

A search that ends on no smooth maximum is probed for the cause. The coordinate at fault is held
still and the search goes on with the others, until those are at a maximum of their own.
"""

from enum import Enum
from functools import cached_property

import attrs
import numpy as np

from modelcrit.arrays import Array
from modelcrit.inference.optimiser import probes
from modelcrit.inference.optimiser.ascent import WHITENED, climb, nelder_mead, over_kinks
from modelcrit.inference.optimiser.curvature import DIFFERENCE_STEP, both_ways, elongation, measure
from modelcrit.inference.optimiser.objective_function import Objective, Point
from modelcrit.inference.optimiser.probes import NEGLIGIBLE, Cause, Finding, Outcome, Reach
from modelcrit.inference.optimiser.support_edges import along_edges

MOST_SLIDING = 20  # in more dimensions, edges are too many to measure
SPIKE_LOG_CHANGE = 20.0  # a change in a logarithm that suggests a spike

MOST_FLAT_WORK = 100  # redundant directions times coordinates; each one named costs a fit
MOST_RECHECKED = 20  # coordinates; with more, a second climb along a ridge is too dear
WELL_WHITENED = 1.25  # eigenvalues within this factor of 1 leave nothing to gain by measuring again
WIDE_STEP = 0.15  # in standard errors: long enough to average over kinks and rounding
CONE_MISFIT = 0.6  # on doubling the step, a cone's curvature halves
ROUGH_DECREMENT = 0.25  # the top is within half a standard error
MOST_NELDER_MEAD = 4  # in more dimensions it is slow, and adds nothing to SLSQP
# Over 3 times the distance, a parabola falls 9 times as far and a quartic 81.
QUARTIC_RATIOS = 50, 130
JUST_BEYOND = 1e-5  # in standard errors; any slant worth following uncovers such a point
ENDLESS = 1e20  # a reach so long has met no fall at all
JITTER = 1e-13  # keeps a covariance positive definite through rounding
WIDER_PROBES = probes.between_jumps, probes.at_edge, probes.on_plateau, probes.beside_pole


class Status(Enum):
    """What kind of optimum was found. The last two have no estimate.

    >>> mc.MaximumLikelihood(mc.DistributionModel("normal", [1, 2, 4])).status
    <Status.REGULAR: 'regular'>
    """

    REGULAR = "regular"
    ON_BOUND = "on a bound"
    DISCONTINUOUS = "discontinuous"
    SINGULAR = "singular"
    NO_MAXIMUM = "no maximum"
    UNBOUNDED = "unbounded"


_STATUSES = {  # the gravest first
    Cause.SPIKE: Status.UNBOUNDED,
    Cause.RUNAWAY: Status.NO_MAXIMUM,
    Cause.NOISE: Status.NO_MAXIMUM,
    Cause.BOUND: Status.ON_BOUND,
    Cause.EDGE: Status.ON_BOUND,
    Cause.JUMP: Status.DISCONTINUOUS,
    Cause.FLAT: Status.SINGULAR,
}


@attrs.frozen(eq=False)
class Peak:
    """Where a search ended, and each way in which that is not a regular maximum."""

    point: Point
    findings: tuple[Finding, ...] = ()
    near_spike: int | None = None  # the scale of a component that rests on a few units

    def found(self, *causes: Cause) -> bool:
        return any(finding.cause in causes for finding in self.findings)

    @cached_property
    def status(self) -> Status:
        return next((s for cause, s in _STATUSES.items() if self.found(cause)), Status.REGULAR)

    @property
    def attained(self) -> bool:
        """Whether there is a highest point at all."""
        return not self.found(Cause.SPIKE, Cause.RUNAWAY, Cause.NOISE)


@attrs.frozen(eq=False)
class Maximum:
    """The outcome of a search, in free coordinates.

    Attributes:
        free, value: The maximum and the log density there; where there is none, the start.
        covariance: The inverse curvature, with a rough scale where that does not exist. It is
            always positive definite.
        peak: Where the chosen search ended, and what it found there.
        others: The same for every other distinct ending.
        from_start: Where the search from a given start ended.
        unresolved: The coordinates that have more peaks than could be looked at.
        start_value: The log density at a given start.
    """

    free: Array
    value: float
    covariance: Array
    peak: Peak
    others: tuple[Peak, ...] = ()
    from_start: Peak | None = None
    unresolved: tuple[int, ...] = ()
    start_value: float = -np.inf

    @property
    def status(self) -> Status:
        return self.peak.status


def explore(objective: Objective, start: Point) -> Peak:
    """Climbs from `start`, and says what it comes to."""

    def nears_spike(point: Point) -> bool:
        far = np.abs(point.free - start.free) > SPIKE_LOG_CHANGE
        return bool(far.any() and (far & objective.logarithmic).any())

    end = climb(objective, start, abandon=nears_spike)
    if not end.smooth and nears_spike(end):
        # Following a funnel to the last digit is slow, and its axis may pass through the start.
        point, found = probes.down_funnel(objective, start, end)
        if found:
            return Peak(point, tuple(found))
        end = climb(objective, end)
    return settle(objective, start, end)


def settle(objective: Objective, start: Point, point: Point) -> Peak:
    """Says what a climb that has reached `point` comes to."""
    held, slid, before = tuple[Finding, ...](), False, point.value
    for _ in range(6 + 2 * len(start.moving)):
        # Where much is redundant, naming all of it would take a fit for each direction.
        flat = sum(finding.cause is Cause.FLAT for finding in held)
        if (
            not point.smooth
            and Peak(point, held).attained
            and flat * len(start.moving) < MOST_FLAT_WORK
        ):
            before = point.value
            point, found = _diagnose(objective, point)
            news = Peak(point, tuple(found))
            if news.found(Cause.SPIKE):
                return news
            if found or point.value > before + NEGLIGIBLE:
                point, held = _climb_the_rest(objective, point, found), held + news.findings
                continue
        ways_back = (probes.way_back(objective, point, finding) for finding in held)
        freed = max(ways_back, key=lambda other: other.value, default=point)
        if not slid and freed is point and _edge_slants(objective, point, held):
            freed, slid = _slide(objective, point, start, held), True
        if freed is point:
            freed = _off_ridge(objective, point, held)
        if freed.value <= point.value + probes.LEAST_GAIN:
            return Peak(point, tuple(_through_noise(objective, point, finding) for finding in held))
        point, held = climb(objective, Point.fresh(freed.free, freed.value, start.moving)), ()
    travel = point.free - start.free
    cause = Cause.SPIKE if point.value > before + 1 else Cause.RUNAWAY
    return Peak(point, (Finding(cause, int(np.abs(travel).argmax()), travel),))


def _off_ridge(objective: Objective, point: Point, held: tuple[Finding, ...]) -> Point:
    """A higher, smooth maximum, if the coordinates that were held as redundant are not so here."""
    flat = [finding.coordinate for finding in held if finding.cause is Cause.FLAT]
    if not flat or len(point.free) > MOST_RECHECKED:
        return point
    end = climb(objective, Point.fresh(point.free, point.value, np.union1d(point.moving, flat)))
    return end if end.smooth and end.value > point.value + probes.LEAST_GAIN else point


def _through_noise(objective: Objective, point: Point, finding: Finding) -> Finding:
    """Gains that have not begun to dwindle where rounding takes over are those of a spike."""
    if finding.cause is not Cause.NOISE:
        return finding
    profile = [point]
    for _ in range(2):
        free = profile[-1].free - finding.direction
        if (value := objective.at(free)) == -np.inf:
            return finding
        profile.append(climb(objective, profile[-1].moved(free, value)))
    later, earlier = -np.diff([step.value for step in profile])
    steady = later > max(probes.UNDIMINISHED * earlier, probes.ONE_SE_FALL / 2)
    return attrs.evolve(finding, cause=Cause.SPIKE) if steady else finding


def _diagnose(objective: Objective, point: Point) -> Outcome:
    """With no finding and no gain, the point is a maximum that is regular but rough."""
    before = point.value
    for polished in (False, True):
        for probe in (probes.in_last_digits, probes.along_logarithms):
            point, found = probe(objective, point)
            if found:
                return point, found
        axes = _axes(objective, point)
        for wider_probe in WIDER_PROBES:
            point, found = wider_probe(objective, point, axes)
            if found:
                return point, found
        if not polished:
            if point.value > before + NEGLIGIBLE:
                return point, []
            if _is_quadratic_along_axes(objective, point, axes):
                break
            point = _polish(objective, point, axes)
            if point.smooth:
                return point, []
    return _on_ridge(objective, point, axes)


def _is_quadratic_along_axes(objective: Objective, point: Point, axes: Reach) -> bool:
    steps = DIFFERENCE_STEP * _with_axes(point, axes).basis.T
    falls = point.value - both_ways(objective, point.free, np.vstack([steps, steps / 10]))
    whole, tenth = falls.sum(axis=0).reshape(2, -1)
    return bool((np.abs(100 * tenth - whole) < whole / 10).all())


def _axes(objective: Objective, point: Point) -> Reach:
    return probes.reach(objective, point, np.eye(len(point.free))[point.moving])


def _climb_the_rest(objective: Objective, point: Point, found: list[Finding]) -> Point:
    moving = np.setdiff1d(point.moving, [finding.coordinate for finding in found])
    if not found and point.smooth:
        return point
    for finding in found:
        if finding.cause is Cause.NOISE:  # back to where the values mean something
            free = point.free.copy()
            free[finding.coordinate] = probes.EXTREME_LOG * finding.direction[finding.coordinate]
            if (value := objective.at(free)) > -np.inf:
                point = point.moved(free, value)
        if finding.cause is Cause.FLAT:
            # Any point on a ridge will do, and the search may have wandered far along it.
            j, direction = finding.coordinate, finding.direction
            free = point.free + direction * (objective.origin[j] - point.free[j]) / direction[j]
            if (value := objective.at(free)) > -np.inf:
                home = climb(objective, Point.fresh(free, value, moving))
                point = home if home.value > point.value - NEGLIGIBLE else point
    if np.array_equal(point.moving, moving) and found:
        return point
    return climb(objective, Point.fresh(point.free, point.value, moving))


def _with_axes(point: Point, axes: Reach) -> Point:
    basis = np.eye(len(point.free))[:, point.moving] * axes.scale
    return Point(point.free, point.value, point.moving, basis)


def _widely(objective: Objective, point: Point, width: float) -> Point:
    """The same point, with its basis from the curvature over `width` standard errors."""
    for _ in range(6):
        local = measure(objective, point, width, precise=False)
        point = attrs.evolve(point, basis=local.whitened())
        if local.eigenvalues[0] > 1 / WELL_WHITENED and local.eigenvalues[-1] < WELL_WHITENED:
            break
    return point


def _polish(objective: Objective, point: Point, axes: Reach) -> Point:
    """For a density that is rough on the usual scale, from kinks or from rounding."""
    broad = _widely(objective, _with_axes(point, axes), 1.0)
    if objective.rough and _is_broad_peak(objective, broad):
        return attrs.evolve(broad, smooth=True)
    wide = climb(objective, broad, width=WIDE_STEP)
    best = wide if wide.value > point.value else wide.moved(point.free, point.value)
    narrow = climb(objective, best)
    if narrow.smooth:
        return narrow
    best = best.moved(narrow.free, narrow.value)
    best = over_kinks(objective, best if wide.smooth else _widely(objective, best, 1.0))
    if len(best.moving) <= MOST_NELDER_MEAD:
        best = nelder_mead(objective, best)
    return attrs.evolve(best, smooth=wide.smooth and best.value < wide.value + probes.NOTICEABLE)


def _is_broad_peak(objective: Objective, point: Point) -> bool:
    """Whether it is the top of a parabola or a cone, seen over a standard error and more."""
    local = measure(objective, point, 1.0, precise=True)
    peaked = local.eigenvalues[0] > 1 / WHITENED and local.misfit < CONE_MISFIT
    return bool(peaked and local.decrement < ROUGH_DECREMENT)


def _on_ridge(objective: Objective, point: Point, axes: Reach) -> Outcome:
    """Tells a kink from a curved ridge, by moving along the peak and climbing again."""
    narrow, wide = _widely(objective, point, DIFFERENCE_STEP), _widely(objective, point, 2.0)
    lines = np.vstack([elongation(narrow)[1], narrow.basis.T])
    lengths = np.abs(_with_axes(point, axes).basis).sum(axis=1)
    lines /= np.abs(lines[:, point.moving] / lengths[point.moving]).max(axis=1, keepdims=True)
    lines *= probes.reach(objective, point, lines).inside.min(axis=0)[:, None]
    falls = point.value - both_ways(objective, point.free, np.vstack([lines, lines / 3, lines / 9]))
    whole, third, ninth = np.maximum(falls.sum(axis=0), probes.LEAST_GAIN).reshape(3, -1)
    flattest = int(np.argmax(whole / third))
    flat = probes.along(Cause.FLAT, lines[flattest], lengths)
    ends = [
        climb(objective, wide.holding(flat.coordinate).moved(free, objective.at(free)))
        for free in point.free + np.outer(probes.SIGNS, lines[flattest])
    ]
    low, high = sorted(ends, key=lambda end: end.value)
    if high.value > point.value + 2 * NEGLIGIBLE:
        return point.moved(high.free, high.value), []
    if low.value < point.value < high.value - NEGLIGIBLE / 10:
        return point, [probes.along(Cause.RUNAWAY, high.free - point.free, lengths)]
    ratios = np.array([whole / third, third / ninth])[:, flattest]
    quartic = ((ratios > QUARTIC_RATIOS[0]) & (ratios < QUARTIC_RATIOS[1])).all()
    eigenvalues = measure(objective, wide, 1.0, precise=False).eigenvalues
    peaked = high.value < point.value - NEGLIGIBLE and eigenvalues[0] > 0 and not quartic
    return (wide, []) if peaked else (point, [flat])


def _edge_slants(objective: Objective, point: Point, held: tuple[Finding, ...]) -> bool:
    """Whether an edge moves with other coordinates, so that holding one still is not enough."""
    edges = [finding for finding in held if finding.cause is Cause.EDGE]
    if not edges:
        return False
    steps = np.vstack([point.basis.T, *(edge.direction for edge in edges)]) / 10
    for i, edge in enumerate(edges):
        others = np.delete(steps, len(point.moving) + i, axis=0)
        beyond = point.free + JUST_BEYOND * edge.direction
        if (both_ways(objective, beyond, others) > -np.inf).any():
            return True
    return False


def _slide(objective: Objective, point: Point, start: Point, held: tuple[Finding, ...]) -> Point:
    if len(start.moving) > MOST_SLIDING:
        return point
    point = Point.fresh(point.free, point.value, start.moving)
    basis = _with_axes(point, _axes(objective, point)).basis
    # In a corner a coordinate may be hemmed in both ways, so its scale is also taken from inside.
    inward = np.array([-finding.direction / 2 for finding in held if finding.cause is Cause.EDGE])
    inner = point.free + inward.sum(axis=0)
    if (value := objective.at(inner)) > -np.inf:
        basis = np.maximum(
            basis, _with_axes(point, _axes(objective, point.moved(inner, value))).basis
        )
    # On a plateau, a coordinate's reach is no guide to its scale.
    most = np.where(objective.logarithmic, 1, 1e3 * (1 + np.abs(point.free)))[:, None]
    return along_edges(objective, attrs.evolve(point, basis=np.minimum(basis, most)))


def spread(objective: Objective, peak: Peak) -> Array:
    """A positive definite covariance: the peak's own, with a rough scale for held coordinates."""
    point = peak.point
    variances = np.zeros(len(point.free))
    held = point.held
    if len(held):
        room = _axes(objective, Point.fresh(point.free, point.value, held)).inside
        scale = np.where(room.max(axis=0) < ENDLESS, room.max(axis=0), room.min(axis=0))
        most = np.where(objective.logarithmic[held] | (scale > ENDLESS), 1.0, np.inf)
        variances[held] = np.minimum(scale, most) ** 2
    covariance: Array = point.basis @ point.basis.T
    return covariance + np.diag(variances + JITTER * covariance.diagonal())
