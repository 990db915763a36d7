"""One climb by the optimiser, paid for from the sampler's budget."""

import attrs
import numpy as np

from modelcrit.arrays import Array, BoolArray
from modelcrit.inference.mcmc.mixture import Mixture
from modelcrit.inference.mcmc.target import Target
from modelcrit.inference.optimise import Status, find_maximum
from modelcrit.inference.optimiser.probes import NEGLIGIBLE

# A call has an overhead, so it counts as at least this many evaluations against the allowance.
CALL_COST = 32
PEAK_MARGIN = 4  # beyond the dimension, which is a typical draw's squared distance from the top
LEAST_FALL = 1 / 8  # of that distance: a quarter of a normal's fall. A higher point is another peak


@attrs.frozen(eq=False)
class Mode:
    """Where a climb ended. Unless that is a regular maximum, the covariance is a guess.

    One that is not `attained` is only a point on the way to a spike or to infinity.
    """

    free: Array
    value: float
    covariance: Array
    regular: bool
    attained: bool


def normal_approximations(modes: list[Mode]) -> Mixture:
    """A component with each mode's centre and curvature, in equal shares."""
    centres = np.array([mode.free for mode in modes])
    roots = np.asarray(np.linalg.cholesky([mode.covariance for mode in modes]), dtype=float)
    return Mixture(np.full(len(modes), 1 / len(modes)), centres, roots, df=200)


def on_a_peak(peaks: list[Mode], points: Array, values: Array) -> BoolArray:
    """Whether points are close to a known peak, and about as high as its curvature predicts."""
    distances = normal_approximations(peaks).distances(points)
    falls = np.array([[peak.value] for peak in peaks]) - values
    most = PEAK_MARGIN + points.shape[1]
    close = (distances < most) & (falls > LEAST_FALL * distances - NEGLIGIBLE) & (falls < most)
    return np.asarray(close.any(axis=0))


def search(target: Target, start: Array | None, known: list[Mode], allowance: int) -> Mode | None:
    """The mode above `start`, or None if that is one of the `known`."""
    meter = _Meter(target, known, allowance)
    objective = attrs.evolve(target.objective, log_density=meter, terms=None, rough=True)
    try:
        found = find_maximum(objective, start, thorough=False)
    except _ArrivedError:
        return None
    except _SpentError:  # as in a funnel, which has no top
        return Mode(meter.best, meter.best_value, np.eye(target.n_free), False, False)
    regular = found.status is Status.REGULAR
    return Mode(found.free, found.value, found.covariance, regular, found.peak.attained)


class _ArrivedError(Exception):
    pass


class _SpentError(Exception):
    pass


class _Meter:
    """Ends a climb that outlasts its allowance or arrives on a known peak."""

    def __init__(self, target: Target, peaks: list[Mode], allowance: int) -> None:
        self.target, self.peaks, self.allowance = target, peaks, allowance
        self.best, self.best_value = np.zeros(target.n_free), -np.inf

    def __call__(self, free: Array) -> Array:
        values = self.target.density(free)
        self.target.count(len(free))
        self.allowance -= max(len(free), CALL_COST)
        finite = np.where(values < np.inf, values, -np.inf)
        if finite.max(initial=-np.inf) > self.best_value:
            self.best, self.best_value = free[finite.argmax()].copy(), finite.max()
            if self.peaks and on_a_peak(self.peaks, self.best[None], finite.max(keepdims=True))[0]:
                raise _ArrivedError
        if self.allowance < 0 and self.best_value > -np.inf:
            raise _SpentError
        return values
