"""Free coordinates for the families whose likelihood is a curved ridge in the usual ones."""

import attrs
import numpy as np

from modelcrit.arrays import Array
from modelcrit.distributions.families.family import Family
from modelcrit.model.abilities import Transform


def coordinates(family: Family, own_priors: bool) -> Transform | None:
    """For when no parameter is fixed. None stands for those that follow from the bounds."""
    if family.rate_power:
        return _ShapeAndScale(family.rate_power)
    # A user's prior may have ends, which these coordinates would make slanted edges.
    return _RatioAndPower() if family.name == "rice" and not own_priors else None


@attrs.frozen
class _ShapeAndScale:
    """The logs of shape and scale, for a rate that is scale ** (power * shape).

    In the logs of shape and rate, the posterior is a thin, curved ridge unless the scale is near 1.
    """

    power: int
    n_free: int = 2

    def to_free(self, theta: Array, /) -> Array:
        free: Array = np.log(theta)
        free[..., 1] /= self.power * theta[..., 0]
        return free

    def to_natural(self, free: Array, /) -> Array:
        shape = np.exp(free[..., 0])
        return np.stack([shape, np.exp(self.power * shape * free[..., 1])], axis=-1)

    def log_jacobian(self, free: Array, /) -> Array:
        return np.asarray(2 * free[..., 0] + self.power * np.exp(free[..., 0]) * free[..., 1])


@attrs.frozen
class _RatioAndPower:
    """The logs of the Rice's noncentrality / scale and of its root mean square.

    The data fix the second closely, even where they can hardly tell the first from 0.
    """

    n_free: int = 2

    def to_free(self, theta: Array, /) -> Array:
        shift, scale = theta[..., 0], theta[..., 1]
        free: Array = np.log(np.stack([shift / scale, np.hypot(shift, 2**0.5 * scale)], axis=-1))
        return free

    def to_natural(self, free: Array, /) -> Array:
        return np.exp(self._logs(free))

    def log_jacobian(self, free: Array, /) -> Array:
        return np.asarray(self._logs(free).sum(axis=-1))

    def _logs(self, free: Array) -> Array:
        log_ratio, log_size = free[..., :1], free[..., 1:]
        shares = np.logaddexp([0, np.log(2)], np.array([-2, 2]) * log_ratio + [np.log(2), 0])
        return np.asarray(log_size - shares / 2)
