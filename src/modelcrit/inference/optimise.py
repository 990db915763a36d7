"""The best regular maximum of a log density, or the reason that there is none."""

import attrs
import numpy as np

from modelcrit.arrays import Array, IntArray
from modelcrit.inference.optimiser.ascent import ROUNDING_GAIN, climb
from modelcrit.inference.optimiser.curvature import scaled
from modelcrit.inference.optimiser.global_search import (
    LEAST_EVALUATIONS,
    MOST_EVALUATIONS,
    survey,
)
from modelcrit.inference.optimiser.near_spikes import near_spike
from modelcrit.inference.optimiser.neighbours import neighbouring_peaks
from modelcrit.inference.optimiser.objective_function import Objective, Point
from modelcrit.inference.optimiser.peaks import (
    SPIKE_LOG_CHANGE,
    Maximum,
    Peak,
    Status,
    explore,
    settle,
    spread,
)
from modelcrit.inference.optimiser.probes import LEAST_GAIN, NEGLIGIBLE, Cause
from modelcrit.inference.optimiser.starts import Starts
from modelcrit.inference.optimiser.terrain import terrain_round

__all__ = ["Maximum", "Status", "find_maximum"]

MOST_SURVEYS = 8  # each after the last has led to a higher peak
MOST_FRUITLESS = 4  # climbs from a survey's points that lead no higher
HOPELESS = 15.0  # a refitted point so far below the best peak is not climbed from
MOST_RESTARTS = 40
CONFIRMING_RESTARTS = 15  # enough, if the very first peak is regular and still the highest
MANY_COORDINATES = 30  # each search is then dear, and isolated rival peaks are rare
MANY_UNITS = 1000  # in a smaller sample restarts are cheap, and rival peaks more common
EASY_CALLS = 30  # a concave density is climbed in fewer
GOOD_START_GAIN = 0.1  # for each unit; a rough estimate is no further below the top
SPURIOUS_GAIN = 15.0  # a near-spike higher than this above the regular peaks is no accident

SPIKE_RESTARTS = 8  # a regular peak beside a spike has a small basin
RIVAL_FALL = 1.0  # a rough ending within this of the best peak may yet overtake it


def find_maximum(
    objective: Objective, start: Array | None = None, thorough: bool = True, trusted: bool = False
) -> Maximum:
    """Searches from `start`, in free coordinates, and if `thorough` from other points as well.

    A `trusted` start comes from another optimiser, and spares a large model its restarts.
    """
    with np.errstate(all="ignore"):
        starts, size = Starts(objective), len(objective.origin)
        free = objective.origin if start is None else start
        first = Point.fresh(free, objective.at(free))
        start_value = -np.inf if start is None else first.value
        if hinted := first.value == -np.inf or (size and start is None and not objective.informed):
            first = starts.hinted(free, first.value)
        search = _Search(objective, starts, first)
        from_start = None if start is None else search.peaks[0]
        if thorough and size:
            restart = not (trusted and size > MANY_COORDINATES)
            if start is not None and not hinted and restart:
                search.try_the_usual_start()
            search.look_further(restart)
            search.unresolved = search.unresolved or search.uncharted()
        peak, usable = search.best, search.usable
        others = tuple(other for other in search.peaks + search.images if other is not peak)
        covariance = spread(objective, usable)
        free, value = usable.point.free, usable.point.value
        return Maximum(
            free, value, covariance, peak, others, from_start, search.unresolved, start_value
        )


class _Search:
    """The distinct peaks found so far, and the ways of finding more."""

    def __init__(self, objective: Objective, starts: Starts, first: Point) -> None:
        self.objective, self.starts, self.first = objective, starts, first
        self.peaks = [explore(objective, first)]
        self.images: list[Peak] = []  # under an exact symmetry, so no sign of higher peaks
        self.unresolved: tuple[int, ...] = ()
        self.rugged = np.empty(0, np.intp)
        self.ever_rugged = set[int]()
        self.confirmed = False  # whether a restart reached the best height at a second place

    @property
    def best(self) -> Peak:
        return _choose(self.peaks)

    @property
    def usable(self) -> Peak:
        """The best peak, or if it has no top, the start."""
        return self.best if self.best.attained else Peak(scaled(self.objective, self.first))

    def try_the_usual_start(self) -> None:
        """A given start may be a poor one."""
        origin, given = self.objective.origin, self.first
        value = self.objective.at(origin)
        usual = self.starts.hinted(
            *((origin, value) if value > -np.inf else (given.free, given.value))
        )
        if (usual.free != given.free).any():
            self.climb_from(usual)
        self.first = max(given, usual, key=lambda point: point.value)

    def look_further(self, restart: bool) -> None:
        """Surveys the rugged coordinates, and restarts wherever that is not enough."""
        laboured = self.objective.calls > EASY_CALLS
        hint = self._survey_while_rising()
        covered = len(self.rugged) and set(self.rugged.tolist()) <= set(self.objective.ranges())
        peak, plenty = self.best, self.objective.n_units >= MANY_UNITS
        plain = not peak.findings or (plenty and _expected(self.objective, peak))
        suspect = hint or len(self.peaks) > 1 or (self._came_far() and (laboured or not plenty))
        if restart and ((suspect and not covered) or not (plain and peak.point.smooth)):
            known = len(self.peaks)
            self._restart()
            self.confirmed = _has_twin(self.best, self.peaks, known)
            if self.best.attained and not _same(self.best, peak):
                self._survey_while_rising()

    def uncharted(self) -> tuple[int, ...]:
        """The rugged coordinates with no range, if the start led nowhere and other ways to several heights.

        Nothing then says where the peaks lie, so those that were found are a chance few.
        """
        heights = [peak.point.value for peak in self.peaks if not peak.findings]
        lost = self.peaks[0].status in (Status.NO_MAXIMUM, Status.SINGULAR)
        lost = lost and bool(heights) and max(heights) - min(heights) > HOPELESS
        open_ended = self.ever_rugged - set(self.objective.ranges())
        return tuple(sorted(open_ended)) if lost and not self.confirmed else ()

    def _came_far(self) -> bool:
        """Whether the start was poor, in more dimensions than a few lines through the peak can see."""
        gain = self.best.point.value - self.first.value
        good = self.objective.informed and gain < 5 + GOOD_START_GAIN * self.objective.n_obs
        return len(self.first.free) > 2 and not good

    def _survey_while_rising(self) -> bool:
        """Surveys round each new best peak. Returns whether there was any sign of a second one."""
        for count in range(MOST_SURVEYS):
            centre, before = _with_full_basis(self.objective, self.usable), self.best
            (self.rugged, bent, hint), self.unresolved = terrain_round(self.objective, centre), ()
            self.ever_rugged.update(self.rugged.tolist())
            if before.attained:
                self._climb_from_neighbours(centre, bent)
            if len(self.rugged):
                self.peaks[0] = self._judged(self.peaks[0])
                self._climb_from_survey(centre)
            if self.best is before or _same(self.best, before) or not self.best.attained:
                return hint or count > 0
        self.unresolved = tuple(self.rugged.tolist())
        return True

    def _climb_from_neighbours(self, centre: Point, bent: IntArray) -> None:
        points, values = neighbouring_peaks(self.objective, centre, bent)
        for free, value in zip(points[:MOST_FRUITLESS], values, strict=False):
            known = len(self.peaks)
            self.climb_from(centre.moved(free, value))
            level = abs(self.peaks[-1].point.value - centre.value) < ROUNDING_GAIN
            if len(self.peaks) > known and level:
                self.images.append(self.peaks.pop())

    def _climb_from_survey(self, centre: Point) -> None:
        # Beside a spike the centre is only a start, from which every coordinate looks rugged.
        most = LEAST_EVALUATIONS if self.best.found(Cause.SPIKE) else MOST_EVALUATIONS
        found, fruitless = survey(self.objective, centre, self.rugged, most), 0
        self.unresolved = tuple(found.unresolved.tolist())
        for free, value in zip(found.points, found.values, strict=True):
            best = self.best
            hopeless = best.attained and value < best.point.value - HOPELESS
            if hopeless or fruitless == MOST_FRUITLESS:
                break
            self.climb_from(centre.moved(free, value))
            fruitless += self.best is best and self.peaks[-1].near_spike is None

    def _restart(self) -> None:
        """Searches from other starts. The more their endings differ, the more are tried."""
        attempt, guesses = 0, self.starts.guesses()
        if wide := _opposite_spike(self.objective, self.first, self.peaks):
            self.climb_from(wide)
        while attempt < _restarts_wanted(len(self.first.free), self.peaks):
            best = self.best
            if attempt >= CONFIRMING_RESTARTS and best is self.peaks[0] and not best.findings:
                break
            start = next(guesses, None) if best.findings and attempt % 2 == 0 else None
            if best.found(Cause.FLAT) and attempt % 2 == 1:
                start = self.starts.revived(best.point)
            afresh = best.findings or attempt % 3 == 2
            centre = scaled(self.objective, self.first) if afresh else best.point
            start = start or self.starts.scattered(centre)
            attempt += 1
            if start is not None:
                self.climb_from(start)

    def climb_from(self, start: Point) -> None:
        """Adds the peak that `start` leads to, if it is a new one."""
        objective, peaks, best = self.objective, self.peaks, self.best
        towards = _towards_spike(objective, start, peaks)
        # From far on the other side, the way to a regular peak may itself be long.
        brink = np.maximum(towards * start.free, towards * objective.origin) + SPIKE_LOG_CHANGE / 3

        def falls_into_spike(point: Point) -> bool:
            return bool((towards * point.free > brink).any())

        end = climb(
            objective, start, known=None if best.findings else best.point, abandon=falls_into_spike
        )
        if end is best.point or not (end.smooth or _worth_settling(end, best, peaks)):
            return
        peak = settle(objective, start, end)
        twin = next((i for i, other in enumerate(peaks) if _same(peak, other)), None)
        if twin is None:
            peaks.append(self._judged(peak))
        elif peak.point.value > peaks[twin].point.value + LEAST_GAIN:
            peaks[twin] = self._judged(peak)

    def _judged(self, peak: Peak) -> Peak:
        scale = None if peak.findings else near_spike(self.objective, peak.point)
        return peak if scale == peak.near_spike else attrs.evolve(peak, near_spike=scale)


def _has_twin(best: Peak, peaks: list[Peak], known: int) -> bool:
    """Whether two peaks are level with `best`, as relabellings are, and one is not of the `known`."""
    level = [i for i, p in enumerate(peaks) if abs(p.point.value - best.point.value) < NEGLIGIBLE]
    return len(level) > 1 and level[-1] >= known


def _with_full_basis(objective: Objective, peak: Peak) -> Point:
    point = peak.point
    rough = np.diag(np.sqrt(spread(objective, peak).diagonal()))[:, point.held]
    return Point(
        point.free, point.value, np.arange(len(point.free)), np.hstack([point.basis, rough])
    )


def _expected(objective: Objective, peak: Peak) -> bool:
    """Whether the peak is irregular only in parameters that the model says lie on an edge."""
    free, others = peak.point.free, ~objective.expected_on_edge
    here, *behind = objective.natural(
        np.array([free, *(free - f.direction for f in peak.findings)])
    )
    edges = all(finding.cause is Cause.EDGE for finding in peak.findings)
    return edges and bool((behind == here)[:, others].all())


def _towards_spike(objective: Objective, start: Point, peaks: list[Peak]) -> Array:
    """For each logarithm that leads from `start` into a known spike, its direction; otherwise 0."""
    spike = next((peak.point for peak in peaks if peak.status is Status.UNBOUNDED), start)
    travel = spike.free - start.free
    return np.where(objective.logarithmic & (np.abs(travel) > SPIKE_LOG_CHANGE), np.sign(travel), 0)


def _opposite_spike(objective: Objective, first: Point, peaks: list[Peak]) -> Point | None:
    """The best point with a spike's scales held wide, as in a hierarchy with no pooling."""
    towards = _towards_spike(objective, first, peaks)
    wide = towards * (
        np.minimum(towards * first.free, towards * objective.origin) - SPIKE_LOG_CHANGE / 2
    )
    free = np.where(towards == 0, first.free, wide)
    if not towards.any() or (value := objective.at(free)) == -np.inf:
        return None
    end = climb(objective, Point.fresh(free, value, np.flatnonzero(towards == 0)))
    return Point.fresh(end.free, end.value)


def _worth_settling(end: Point, best: Peak, peaks: list[Peak]) -> bool:
    """Probing an ending that is not smooth is slow, and often cannot change the answer."""
    unbounded = any(peak.status is Status.UNBOUNDED for peak in peaks)
    if best.point.smooth and not best.findings:
        return end.value > best.point.value - RIVAL_FALL and not unbounded
    return best.attained or not unbounded


def _restarts_wanted(size: int, peaks: list[Peak]) -> int:
    """A few to confirm a single peak, and two more for each coordinate and each peak if several."""
    if size > MANY_COORDINATES:
        return 0 if peaks[0].status is Status.SINGULAR else 1 if len(peaks) == 1 else 4
    regular = sum(not peak.findings for peak in peaks)
    if len(peaks) > 1 and regular:
        return min(4 + 2 * size + 2 * regular, MOST_RESTARTS)
    if any(peak.status is Status.UNBOUNDED for peak in peaks):
        return SPIKE_RESTARTS
    return 2 if size > 6 else 3


def _same(peak: Peak, other: Peak) -> bool:
    if peak.status is not other.status:
        return False
    if peak.status is Status.UNBOUNDED:
        return True
    level = abs(peak.point.value - other.point.value) < NEGLIGIBLE
    if peak.findings or not level or not peak.point.smooth:
        return level
    offset = np.linalg.solve(other.point.basis, peak.point.free - other.point.free)
    return bool(offset @ offset < 1)


def _choose(peaks: list[Peak]) -> Peak:
    """The highest regular maximum, unless a higher one is attained on a bound or a ridge."""
    if any(not peak.findings for peak in peaks):
        peaks = [peak for peak in peaks if peak.attained and not peak.found(Cause.EDGE)]
        sound = [p.point.value for p in peaks if not p.findings and p.near_spike is None]
        spurious = max(sound, default=-np.inf) + SPURIOUS_GAIN
        peaks = [p for p in peaks if p.near_spike is None or p.point.value > spurious]
    elif tops := [p.point.value for p in peaks if not p.found(Cause.SPIKE, Cause.NOISE)]:
        # A spike that rises no higher than some maximum or limit is only a narrow way towards it.
        spikes = [p for p in peaks if p.status is Status.UNBOUNDED and p.point.value < max(tops)]
        peaks = [peak for peak in peaks if peak not in spikes]
    return max(
        peaks,
        key=lambda peak: (
            peak.status is Status.UNBOUNDED,
            peak.point.value - (NEGLIGIBLE / 100 if peak.findings else 0),
        ),
    )
