"""One local search, carried through to a verdict.

A search that ends on no smooth maximum is probed for the cause. The coordinate at fault is held
still and the search goes on with the others, until those are at a maximum of their own.
"""

from enum import Enum

import attrs
import numpy as np

from modelcrit.arrays import Array
from modelcrit.inference import probes
from modelcrit.inference.ascent import climb, crawl
from modelcrit.inference.curvature import both_ways, elongation, measure
from modelcrit.inference.probes import FALL, LEVEL, Cause, Finding, Outcome, Reach
from modelcrit.inference.surface import Point, Surface

MOST_CRAWLING = 20  # Nelder-Mead is of no use in more dimensions


class Status(Enum):
    """What kind of optimum was found. The last two have no estimate."""

    REGULAR = "regular"
    ON_BOUND = "on a bound"
    SINGULAR = "singular"
    NO_MAXIMUM = "no maximum"
    UNBOUNDED = "unbounded"


_STATUSES = {  # the gravest first
    Cause.SPIKE: Status.UNBOUNDED,
    Cause.RUNAWAY: Status.NO_MAXIMUM,
    Cause.BOUND: Status.ON_BOUND,
    Cause.EDGE: Status.ON_BOUND,
    Cause.FLAT: Status.SINGULAR,
}


@attrs.frozen(eq=False)
class Peak:
    """Where a search ended, and each way in which that is not a regular maximum."""

    point: Point
    findings: tuple[Finding, ...] = ()

    def found(self, *causes: Cause) -> bool:
        return any(finding.cause in causes for finding in self.findings)

    @property
    def status(self) -> Status:
        return next((s for cause, s in _STATUSES.items() if self.found(cause)), Status.REGULAR)

    @property
    def attained(self) -> bool:
        """Whether there is a highest point at all."""
        return not self.found(Cause.SPIKE, Cause.RUNAWAY)


def explore(surface: Surface, start: Point, known: Point | None = None) -> Peak:
    """Climbs from `start`, and says what it comes to. `known` is a maximum found earlier."""
    point, held, crawled, slid = climb(surface, start, known=known), list[Finding](), False, False
    for _ in range(12 + 2 * len(start.moving)):
        if point.smooth and not held:
            return Peak(point)
        before, found = point, list[Finding]()
        if not point.smooth:
            point, found, axes = _probe(surface, point)
            if any(finding.cause is Cause.SPIKE for finding in found):
                return Peak(point, tuple(found))
            if not found and point.value < before.value + LEVEL:
                if not crawled:
                    point, crawled = _polish(surface, point, axes), True
                    continue
                point, found = _on_ridge(surface, point, axes)
            if found or point.value > before.value + LEVEL:
                held, crawled = held + found, False
                point = _climb_the_rest(surface, point, found)
                continue
        freed = max(
            (probes.way_back(surface, point, finding) for finding in held),
            key=lambda other: other.value,
            default=point,
        )
        if not slid and freed is point and _edge_slants(surface, point, held):
            freed, slid = _slide(surface, point, start), True
        if freed.value <= point.value + probes.GAIN:
            return Peak(point, tuple(held))
        point = climb(surface, Point.fresh(freed.free, freed.value, start.moving))
        held, crawled = [], False
    travel = point.free - start.free
    return Peak(point, (Finding(Cause.RUNAWAY, int(np.abs(travel).argmax()), travel),))


def _probe(surface: Surface, point: Point) -> tuple[Point, list[Finding], Reach]:
    point, found = probes.along_logarithms(surface, point)
    axes = _axes(surface, point)
    if not found:
        point, found = probes.at_edge(surface, point, axes)
    if not found:
        point, found = probes.at_spike(surface, point)
    if not found:
        point, found = probes.on_plateau(surface, point, axes)
    return point, found, axes


def _axes(surface: Surface, point: Point) -> Reach:
    return probes.reach(surface, point, np.eye(len(point.free))[point.moving])


def _climb_the_rest(surface: Surface, point: Point, found: list[Finding]) -> Point:
    moving = np.setdiff1d(point.moving, [finding.coordinate for finding in found])
    for finding in found:
        if finding.cause is Cause.FLAT:
            # Any point on a ridge will do, and the search may have wandered far along it.
            j, direction = finding.coordinate, finding.direction
            free = point.free + direction * (surface.origin[j] - point.free[j]) / direction[j]
            if (value := surface.at(free)) > -np.inf:
                home = climb(surface, Point.fresh(free, value, moving))
                point = home if home.value > point.value - LEVEL else point
    return climb(surface, Point.fresh(point.free, point.value, moving))


def _with_axes(point: Point, axes: Reach) -> Point:
    basis = np.eye(len(point.free))[:, point.moving] * axes.scale
    return Point(point.free, point.value, point.moving, basis)


def _widely(surface: Surface, point: Point, width: float) -> Point:
    """The same point, with its basis from the curvature over `width` standard errors."""
    for _ in range(6):
        local = measure(surface, point, width, precise=False)
        point = attrs.evolve(point, basis=local.whitened())
        if local.bends[0] > 0.8 and local.bends[-1] < 1.25:
            break
    return point


def _polish(surface: Surface, point: Point, axes: Reach) -> Point:
    """For a density that is rough on the usual scale, from kinks or from rounding."""
    wide = climb(surface, _widely(surface, _with_axes(point, axes), 1.0), width=0.15)
    best = wide if wide.value > point.value else wide.moved(point.free, point.value)
    narrow = climb(surface, best)
    if narrow.smooth:
        return narrow
    best = best.moved(narrow.free, narrow.value)
    if len(best.moving) <= MOST_CRAWLING:
        best = crawl(surface, best if wide.smooth else _widely(surface, best, 1.0))
    return attrs.evolve(best, smooth=wide.smooth and best.value < wide.value + 10 * LEVEL)


def _on_ridge(surface: Surface, point: Point, axes: Reach) -> Outcome:
    """Tells a kink from a bent ridge, by moving along the peak and climbing again."""
    wide = _widely(surface, point, 1.0)
    lines = np.vstack([elongation(point)[1], wide.basis.T])
    lines *= probes.reach(surface, point, lines).inside.min(axis=0)[:, None]
    falls = point.value - both_ways(surface, point.free, np.vstack([lines, lines / 4]))
    whole, part = falls.sum(axis=0).reshape(2, -1)
    # A quarter of the way out, a parabola has a 16th of its fall, and a kink has more.
    flattest = int(np.argmax(whole / np.maximum(part, probes.GAIN)))
    if whole[flattest] < 60 * part[flattest]:
        return _widely(surface, wide, 2.0), []
    lengths = np.abs(_with_axes(point, axes).basis).sum(axis=1)
    finding = probes.along(Cause.FLAT, lines[flattest], lengths)
    ends = []
    for free in point.free + np.outer(probes.SIGNS, lines[flattest]):
        rest = point.moving[point.moving != finding.coordinate]
        ends.append(climb(surface, Point.fresh(free, surface.at(free), rest)))
    low, high = sorted(ends, key=lambda end: end.value)
    if high.value > point.value + LEVEL:
        return point.moved(high.free, high.value), []
    if high.value > point.value - LEVEL / 100 and low.value < point.value - LEVEL / 100:
        return point, [probes.along(Cause.RUNAWAY, high.free - point.free, lengths)]
    kinked = low.value < point.value - FALL / 10 and part[flattest] < whole[flattest] / 1000
    return (_widely(surface, wide, 2.0), []) if kinked else (point, [finding])


def _edge_slants(surface: Surface, point: Point, held: list[Finding]) -> bool:
    """Whether an edge moves with other coordinates, so that holding one still is not enough."""
    edges = [finding for finding in held if finding.cause is Cause.EDGE]
    steps = np.vstack([point.basis.T, *(edge.direction for edge in edges)]) / 10
    for i, edge in enumerate(edges):
        others = np.delete(steps, len(point.moving) + i, axis=0)
        beyond = point.free + 1e-5 * edge.direction
        if (both_ways(surface, beyond, others) > -np.inf).any():
            return True
    return False


def _slide(surface: Surface, point: Point, start: Point) -> Point:
    if len(start.moving) > MOST_CRAWLING:
        return point
    point = Point.fresh(point.free, point.value, start.moving)
    return crawl(surface, _with_axes(point, _axes(surface, point)))


def spread(surface: Surface, peak: Peak) -> Array:
    """A positive definite covariance: the peak's own, with a rough scale for held coordinates."""
    point = peak.point
    variances = np.zeros(len(point.free))
    held = np.setdiff1d(np.arange(len(variances)), point.moving)
    if len(held):
        room = _axes(surface, Point.fresh(point.free, point.value, held)).inside
        scale = np.where(room.max(axis=0) < 1e20, room.max(axis=0), room.min(axis=0))
        most = np.where(surface.logarithmic[held] | (scale > 1e20), 1.0, np.inf)
        variances[held] = np.minimum(scale, most) ** 2
    covariance: Array = point.basis @ point.basis.T
    return covariance + np.diag(variances + 1e-13 * covariance.diagonal())
