"""The best regular maximum of a log density, or the reason that there is none."""

from enum import Enum

import attrs
import numpy as np

from modelcrit.arrays import Array
from modelcrit.errors import InputError
from modelcrit.inference.ascent import climb, crawl
from modelcrit.inference.density import Density
from modelcrit.inference.surface import Point, Surface


class Status(Enum):
    REGULAR = "regular"
    ON_BOUND = "on a bound"
    SINGULAR = "singular"
    NO_MAXIMUM = "no maximum"
    UNBOUNDED = "unbounded"


@attrs.frozen(eq=False)
class Maximum:
    free: Array
    value: float
    covariance: Array
    status: Status


def find_maximum(density: Density, start: Array | None = None, thorough: bool = True) -> Maximum:
    surface = Surface(density)
    free = density.start() if start is None else start
    with np.errstate(all="ignore"):
        value = surface.at(free)
        if value == -np.inf:
            rng = np.random.default_rng(0)
            trials = free + rng.normal(size=(500, len(free))) * 10 ** rng.uniform(-1, 3, (500, 1))
            values = surface(trials)
            free, value = trials[values.argmax()], values.max()
        if value == -np.inf:
            raise InputError("The log density is not finite anywhere that was tried.")
        point = climb(surface, Point.fresh(free, value))
        if not point.smooth:
            point = climb(surface, crawl(surface, Point.fresh(point.free, point.value)))
    basis = point.basis if point.smooth else Point.fresh(point.free, 0).basis
    status = Status.REGULAR if point.smooth else Status.SINGULAR
    return Maximum(point.free, point.value, basis @ basis.T, status)
