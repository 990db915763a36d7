"""Looks round a point that is not a smooth maximum, for the reason."""

from enum import Enum

import attrs
import numpy as np

from modelcrit.arrays import Array
from modelcrit.inference.optimiser.ascent import ABSURD, RIDGE_RATIO
from modelcrit.inference.optimiser.curvature import both_ways, elongation
from modelcrit.inference.optimiser.objective_function import Batched, Objective, Point

NEGLIGIBLE = 1e-3  # a change in log density that no test could tell from none
LEAST_GAIN = 1e-7  # one that is worth having all the same
LEVEL = 1e-9  # a change so small is none: the point is on the same plateau
WORTH_FREEING = 1e-4  # a gain for which a held coordinate is let go again
EDGE_DIP = 1e-4  # a maximum so little above the edge beside it is on that edge
ONE_SE_FALL = 0.5  # the change over one standard error
EXTREME_LOG = 10.0  # a logarithm beyond which a formula may lose its digits
SIGNS = np.array([1.0, -1.0])

NOTICEABLE = 10 * NEGLIGIBLE  # a change that rounding in extreme values does not explain
UNDIMINISHED = 0.99  # gains that keep this share from step to step go on for ever
MOST_GROWTH = 1.1  # and gains that grow faster than this are rounding errors
MOST_DECADES, DECADE_BISECTIONS = 40.0, 11  # they give a reach to about 10%
LOG_OFFSETS = [1, 2, 4, 8]
FUNNEL_LOGS = np.linspace(30, 300, 10)  # from beyond any regular peak nearly to overflow
LIMIT_LOG = 400.0  # at twice this, an exponential has overflowed or vanished
# In floating-point spacings: one near point, then far ones a prime apart, so that they round unalike.
LAST_DIGITS = np.append(8, 1000 + 7919 * np.arange(11))
ABRUPT_RATIO = 20  # from the near point to the first far one, even a kink falls 125 times as far
POLE_ELONGATION = 1e4  # a regular peak beside an edge is not this thin
MOST_TIES = 100  # beyond this, allowing for ties could bring a regular peak's edge within reach
LOPSIDED = 12  # a line that stays level this many times further one way is level for good
EDGE_BISECTIONS = 60  # enough to come down to neighbouring floating-point numbers
JUMP_BISECTIONS = 30  # a fall that survives them all is a jump, and not a steep slope
STEP_REACH, STEPS_LOOKED_AT = 4, 65  # a higher step is sought within so many widths of the top
MOST_STEADY_LOG = 10  # over twice the way, a steady rise in a logarithm grows less than this
MOST_STEADY_POLE = 3  # beside a pole, each thousandfold approach gains alike, within this factor
CLEAR_OF_EDGE = 3  # in reaches; a regular peak has at least this much room on both sides
SMALLEST_SPACING = 1e10 / ABSURD  # stands in for the spacing of floating point at 0
SETTLED = 1e-12  # a relative change so small is rounding, and the limit has been reached
ENDLESS_RATIO = 1e9  # lines more lopsided than this are equally endless
FLAT_RATIO = RIDGE_RATIO / 100  # a climb that ends on a peak so elongated was following a ridge
LEAST_SHARE_NAMED = 0.02  # of the largest movement along a direction


class Cause(Enum):
    BOUND = "the density rises all the way to a declared bound"
    EDGE = "it rises until the data become impossible"
    JUMP = "it falls in jumps, both ways"
    FLAT = "it does not change"
    RUNAWAY = "it rises towards a limit at infinity"
    NOISE = "it rises until rounding errors swamp it"
    SPIKE = "it rises without limit"


@attrs.frozen(eq=False)
class Finding:
    """What the density does in one direction, and the coordinate that best stands for it."""

    cause: Cause
    coordinate: int
    direction: Array


Outcome = tuple[Point, list[Finding]]
"""The same point or a higher one, and what was found there."""


@attrs.frozen(eq=False)
class Reach:
    """How far each direction can be followed, forwards and backwards, until the density falls.

    All fields are (2, m): the last multiple before the fall, the first after it, and their values.
    """

    inside: Array
    outside: Array
    inside_value: Array
    outside_value: Array

    @property
    def scale(self) -> Array:
        """About one standard error, from the side with more room."""
        widest: Array = self.inside.max(axis=0)
        return widest


def reach(objective: Objective, point: Point, directions: Array) -> Reach:
    """Found by bisecting the exponent, over eighty orders of magnitude."""
    both = np.concatenate([directions, -directions])
    low, high = np.full(len(both), -MOST_DECADES), np.full(len(both), MOST_DECADES)
    low_value, high_value = np.full(len(both), point.value), np.full(len(both), np.nan)
    for _ in range(DECADE_BISECTIONS):
        # Outwards in short hops at first: a model may return nonsense at absurd values.
        middle = np.minimum((low + high) / 2, 1 + 2 * np.maximum(low, -0.5))
        values = objective(point.free + 10 ** middle[:, None] * both)
        above = values > point.value - ONE_SE_FALL
        low, low_value = np.where(above, middle, low), np.where(above, values, low_value)
        high, high_value = np.where(above, high, middle), np.where(above, high_value, values)
    return Reach(*(field.reshape(2, -1) for field in (10**low, 10**high, low_value, high_value)))


def axis(point: Point, coordinate: int, length: float = 1.0) -> Array:
    direction = np.zeros(len(point.free))
    direction[coordinate] = length
    return direction


def along_logarithms(objective: Objective, point: Point) -> Outcome:
    """Follows each logarithmic coordinate that does not fall, towards its bound or infinity."""
    findings = []
    for j in point.moving[objective.logarithmic[point.moving]]:
        offsets = np.outer(LOG_OFFSETS, axis(point, j))
        rises = both_ways(objective, point.free, offsets) - point.value
        # Far out, rounding makes the values jump about: one level step is evidence enough.
        level = (rises[:, 0] > -NOTICEABLE) & (rises[:, 1:].max(axis=1) > -NEGLIGIBLE)
        side = int(rises[:, 0].argmax()) if level.all() else int(level.argmax())
        if level.all() and np.abs(rises[:, 0]).max() < LEAST_GAIN:
            line = _scan(point, j)
            values = objective(line)
            falls = line[np.abs(values - point.value) > NEGLIGIBLE, j] - point.free[j]
            if not len(falls):
                findings.append(Finding(Cause.FLAT, j, axis(point, j)))
                continue
            side = int(falls[np.abs(falls).argmin()] > 0)
            # From far out on a plateau, come back to where it begins.
            level_line = np.flatnonzero(np.abs(values - point.value) < LEVEL)
            nearest = level_line[(SIGNS[side] * line[level_line, j]).argmin()]
            point = point.moved(line[nearest], values[nearest])
        if level.any():
            point, finding = _follow(objective, point, j, axis(point, j, SIGNS[side]))
            findings += finding
        elif (spike := _rises_to_the_last_digit(objective, point, j, rises)) is not None:
            findings.append(spike)
    return point, findings


def _follow(objective: Objective, point: Point, j: int, direction: Array) -> Outcome:
    last = np.inf
    while abs(point.free[j]) < np.log(ABSURD):
        trials = point.free + np.outer([1, 2, 3, 4], direction)
        values = objective(trials)
        gains = np.diff(values, prepend=point.value)
        # Gains that dwindle and then grow again are rounding errors.
        steady = (gains > LEAST_GAIN) & (gains < MOST_GROWTH * np.append(last, gains[:-1]))
        rising, last = int(np.cumprod(steady).sum()), gains[-1]
        if rising:
            point = point.moved(trials[rising - 1], values[rising - 1])
        if rising < len(trials):
            break
    rises = both_ways(objective, point.free, np.outer(LOG_OFFSETS, axis(point, j))) - point.value
    if (spike := _rises_to_the_last_digit(objective, point, j, rises)) is not None:
        return point, [spike]
    if objective.at(point.free + direction) < point.value - NOTICEABLE:
        return point, []
    # Close to a bound the way inwards is level too, at first, and an edge may block the way out.
    inwards = direction[j] * point.free[j] < 0
    if inwards and objective.at(point.free * (direction == 0)) < point.value - NOTICEABLE:
        direction = -direction
    return point, [Finding(limit_cause(objective, point, direction), j, direction)]


def _rises_to_the_last_digit(
    objective: Objective, point: Point, j: int, rises: Array
) -> Finding | None:
    """A steady rise in a logarithm, which ends only where floating point does."""
    for sign, behind in zip(SIGNS, -rises[::-1], strict=True):
        if NOTICEABLE < behind[2] < behind[3] < MOST_STEADY_LOG * behind[2]:
            direction = axis(point, j, sign)
            near, far = objective.natural(point.free + np.outer([5, 10], direction))
            if sign * point.free[j] >= np.log(ABSURD) or (near == far).all():
                return Finding(Cause.SPIKE, j, direction)
    return None


def down_funnel(objective: Objective, start: Point, end: Point) -> Outcome:
    """Whether the logarithm that has moved most gains steadily for ever, from `start` alone."""
    travel = np.where(objective.logarithmic, end.free - start.free, 0)
    j = int(np.abs(travel).argmax())
    direction = axis(start, j, np.sign(travel[j]))
    line = start.free + np.outer(FUNNEL_LOGS, direction)
    values = objective(line)
    gains = np.diff(values)
    if gains.min() > max(UNDIMINISHED * gains.max(), 1):
        return end.moved(line[0], values[0]), [Finding(Cause.SPIKE, j, direction)]
    return end, []


def limit(function: Batched, free: Array, direction: Array) -> Array:
    """What a function tends to along a direction: a bound, or an infinity."""
    length = max(LIMIT_LOG, np.abs(free[direction != 0]).max())  # or rounding would swallow it
    step = length * direction / np.abs(direction).max()
    near, far = function(free + np.outer([1, 2], step))
    settled = np.abs(far - near) < SETTLED * np.abs(near) + 1 / ABSURD
    ends: Array = np.where(settled, far, np.sign(far - near) * np.inf)
    overflowed = np.isinf(near) | np.isnan(far)
    return np.where(overflowed, near, ends)


def limit_cause(objective: Objective, point: Point, direction: Array) -> Cause:
    return (
        Cause.RUNAWAY
        if np.isinf(limit(objective.natural, point.free, direction)).any()
        else Cause.BOUND
    )


def _scan(point: Point, j: int) -> Array:
    """Points along a logarithmic coordinate, both near this one and across all usual sizes."""
    places = np.concatenate([point.free[j] + np.arange(-12, 13), np.arange(-30, 31, 2)])
    line = np.tile(point.free, (len(places), 1))
    line[:, j] = places
    return line


def way_back(objective: Objective, point: Point, finding: Finding) -> Point:
    """A higher point that a held coordinate can reach now that the others have moved, if any."""
    j, direction = finding.coordinate, finding.direction
    if finding.cause is Cause.EDGE:
        line = point.free - np.outer(4.0 ** np.arange(-10, 2), direction)
    elif finding.cause is Cause.JUMP:
        line = point.free + np.outer(np.linspace(-1, 1, STEPS_LOOKED_AT), direction)
    elif objective.logarithmic[j]:
        line = _scan(point, j)
        if finding.cause is not Cause.FLAT:
            line = line[(line[:, j] - point.free[j]) * direction[j] < 0]
    else:
        line = point.free + np.outer(np.arange(1, 13) / 10, axis(point, j)) * (
            objective.origin[j] - point.free[j]
        )
    if not len(line):
        return point
    values = objective(line)
    better = values.max() > point.value + WORTH_FREEING
    return point.moved(line[values.argmax()], values.max()) if better else point


def in_last_digits(objective: Objective, point: Point) -> Outcome:
    """A density that changes between neighbouring floating-point numbers: a spike, or noise."""
    spacings = np.diag(np.spacing(np.abs(point.free)) + SMALLEST_SPACING)[point.moving]
    offsets = LAST_DIGITS[:, None, None] * spacings
    values = both_ways(objective, point.free, np.concatenate(offsets)).reshape(2, len(offsets), -1)
    near, far = point.value - values[:, :2].max(axis=0)
    two_sided = (values[:, 1] > -np.inf).all(axis=0)
    abrupt = (near > NEGLIGIBLE) & (far < ABRUPT_RATIO * near)
    spikes = abrupt | (near > ONE_SE_FALL) | ((far > ONE_SE_FALL) & two_sided)
    if (near == np.inf).any():  # squeezed between two edges, unless a term has all but overflowed
        terms = objective.by_unit(point.free[None])
        spikes &= (near < np.inf) | (terms.max() > np.log(ABSURD) / 2)
    sizes = np.where(objective.logarithmic, np.abs(point.free), 0)[point.moving]
    changes = np.nan_to_num(np.diff(values[:, 1:], axis=1), posinf=0, neginf=0)
    jagged = ((changes.max(axis=1) > NEGLIGIBLE) & (changes.min(axis=1) < -NEGLIGIBLE)).any(axis=0)
    noisy = (sizes > EXTREME_LOG) & two_sided & (abrupt | jagged)
    if noisy.any() and not (spikes & ~noisy).any():
        j = point.moving[(sizes * noisy).argmax()]
        return point, [Finding(Cause.NOISE, j, axis(point, j, np.sign(point.free[j])))]
    return point, [Finding(Cause.SPIKE, j, axis(point, j)) for j in point.moving[spikes]]


def between_jumps(objective: Objective, point: Point, axes: Reach) -> Outcome:
    """The coordinates along which the density falls in jumps both ways, as a change point's does."""
    directions = SIGNS[:, None, None] * np.eye(len(point.free))[point.moving]
    near, far, upper, lower = (np.array(field) for field in attrs.astuple(axes, recurse=False))
    for _ in range(JUMP_BISECTIONS):
        jumps = ((upper - lower > NOTICEABLE) & (lower > -np.inf)).all(axis=0)
        if not jumps.any():
            break
        middle, values = (near + far) / 2, np.full(near.shape, np.nan)
        trials = point.free + (middle[:, :, None] * directions)[:, jumps]
        values[:, jumps] = objective(np.concatenate(trials)).reshape(2, -1)
        above = values > point.value - ONE_SE_FALL
        near, upper = np.where(above, middle, near), np.where(above, values, upper)
        far, lower = np.where(above, far, middle), np.where(above, lower, values)
    spans = zip(point.moving[jumps], STEP_REACH * far.sum(axis=0)[jumps], strict=True)
    return point, [Finding(Cause.JUMP, j, axis(point, j, span)) for j, span in spans]


def at_edge(objective: Objective, point: Point, axes: Reach) -> Outcome:
    """Moves one coordinate up to an edge of the support, if the density rises all the way."""
    blocked = (axes.outside_value == -np.inf) & (axes.inside_value >= point.value - EDGE_DIP)
    found = np.argwhere(blocked)[np.argsort(axes.outside[blocked])]
    level: list[Finding] = []
    for side, i in found:
        j, sign = point.moving[i], SIGNS[side]
        inside, outside = (
            point.free + axis(point, j, sign * t) for t in (0, axes.outside[side, i])
        )
        value = point.value
        for _ in range(EDGE_BISECTIONS):
            middle = (inside + outside) / 2
            if middle[j] in (inside[j], outside[j]):
                break
            if (here := objective.at(middle)) > -np.inf:
                inside, value = middle, here
            else:
                outside = middle
        direction = axis(point, j, sign * max(axes.inside[:, i].sum(), axes.outside[side, i]))
        gap = max(outside[j] - inside[j], 1e-15 * direction[j], key=abs)
        back = np.array([gap, 1e3 * gap, 1e6 * gap, 1e-3 * direction[j], direction[j] / 2])
        falls = value - objective(inside - np.outer(back, axis(point, j)))
        if value < point.value - EDGE_DIP or min(falls[2:4]) < -EDGE_DIP:
            continue
        nearest, further = np.diff(falls[:3])
        steady = nearest > NEGLIGIBLE and further < MOST_STEADY_POLE * nearest
        if steady or falls[4] > LEAST_GAIN:
            cause = Cause.SPIKE if steady else Cause.EDGE
            higher = value > point.value - LEAST_GAIN
            return point.moved(inside, value) if higher else point, [Finding(cause, j, direction)]
        if blocked[:, i].all():
            level = [Finding(Cause.EDGE, j, direction)]
    return point, level


def beside_pole(objective: Objective, point: Point, axes: Reach) -> Outcome:
    """A crest that narrows without end as it closes in on an edge of the support."""
    if elongation(point)[0] < POLE_ELONGATION:
        return point, []
    lengths = CLEAR_OF_EDGE * axes.outside.min(axis=0)
    steps = np.eye(len(point.free))[point.moving] * lengths[:, None]
    # Ties narrow the crest as the root of their number, and leave the edge where it is.
    ties = 1 if objective.counts is None else min(int(objective.counts.max()), MOST_TIES)
    hemmed_in = (both_ways(objective, point.free, np.sqrt(ties) * steps) == -np.inf).any(axis=0)
    if hemmed_in.any():
        # A crest too low to matter is that of a density which all but jumps at its edge.
        i = int(hemmed_in.argmax())
        falls = point.value - both_ways(objective, point.free, 10 * steps[i : i + 1])[:, 0]
        if falls.min() < NOTICEABLE:
            outwards = SIGNS[falls.argmax()] * axes.inside[:, i].sum()
            return point, [
                Finding(Cause.EDGE, point.moving[i], axis(point, point.moving[i], outwards))
            ]
    return point, [Finding(Cause.SPIKE, j, axis(point, j)) for j in point.moving[hemmed_in]]


def on_plateau(objective: Objective, point: Point, axes: Reach) -> Outcome:
    """A straight line along which the density stays level, one way or both."""
    lengths = np.zeros(len(point.free))
    lengths[point.moving] = axes.inside.min(axis=0)
    unused = np.isnan(axes.outside_value).all(axis=0)
    if unused.any():
        return point, [_level_for_good(objective, point, j) for j in point.moving[unused]]
    ratio, longest = elongation(point)
    travel = np.where(lengths > 0, point.free - objective.origin, 0)
    weights = np.divide(travel, lengths**2, out=np.zeros_like(travel), where=lengths > 0)
    drift = point.basis @ (weights @ point.basis)
    drift *= np.abs(travel).max() / (np.abs(drift).max() or 1)
    lines = np.vstack([np.diag(lengths)[point.moving], travel, drift, longest, point.basis.T])
    lines = lines[np.isfinite(lines).all(axis=1) & lines.any(axis=1)]
    room = reach(objective, point, lines)
    side, each = room.inside.argmax(axis=0), np.arange(len(lines))
    ahead, behind = room.inside[side, each], room.outside[1 - side, each]
    lines = lines * (SIGNS[side] * behind)[:, None]
    values = objective(point.free + lines)
    endless = (ahead > LOPSIDED * behind) | (room.outside_value[side, each] == -np.inf)
    level = (
        endless
        & (values > point.value - NEGLIGIBLE)
        & (room.outside_value[1 - side, each] > -np.inf)
    )
    if level.any():
        first = int(np.where(level, np.fmin(ahead / behind, ENDLESS_RATIO), -1).argmax())
        if values[first] > point.value + NOTICEABLE:
            if ratio > RIDGE_RATIO:  # a step along such a ridge would cost every digit
                return point, [along(Cause.FLAT, longest, lengths)]
            return point.moved(point.free + lines[first], values[first]), []
        found = along(Cause.RUNAWAY, lines[first], lengths)
        return point, [attrs.evolve(found, cause=limit_cause(objective, point, found.direction))]
    return point, [along(Cause.FLAT, longest, lengths)] if ratio > FLAT_RATIO else []


def _level_for_good(objective: Objective, point: Point, j: int) -> Finding:
    """A coordinate that changes nothing within reach is redundant, unless it rose to get so far out."""
    travel = axis(point, j, point.free[j] - objective.origin[j])
    if objective.at(point.free - travel) < point.value - NOTICEABLE:
        return Finding(limit_cause(objective, point, travel), j, travel)
    return Finding(Cause.FLAT, j, axis(point, j))


def along(cause: Cause, direction: Array, lengths: Array) -> Finding:
    """A finding that names only the coordinates that move much, for their `lengths`."""
    shares = np.divide(np.abs(direction), lengths, out=np.zeros_like(lengths), where=lengths > 0)
    main = np.where(shares > LEAST_SHARE_NAMED * shares.max(), direction, 0)
    return Finding(cause, int(shares.argmax()), main)
