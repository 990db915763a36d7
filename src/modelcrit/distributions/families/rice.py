"""The standard Rice law, whose upper tail is Marcum's Q function."""

import numpy as np
from scipy import special

from modelcrit.arrays import Array
from modelcrit.distributions.families.laws import EXPONENTIAL, NORMAL, Law
from modelcrit.distributions.families.roots import positive_quantile
from modelcrit.distributions.families.special import (
    Values,
    log1mexp,
    log_integral,
    log_positive,
    patched,
)


def _rice_logpdf(z: Values, b: Values) -> Values:
    return log_positive(z) - 0.5 * (z - b) ** 2 + np.log(special.i0e(z * b))


def _rice_series(z: Array, b: Array, high: Array) -> Values:
    """Marcum's series in Bessel functions, whose ratios come from their backward recurrence."""
    x, square = z * b, np.where(high, b, z) ** 2
    ratio, total, x_squared = np.zeros_like(x), np.zeros_like(x), x * x
    for k in range(int(13 + 8 * np.sqrt(x.max())), 0, -1):
        ratio, later = 1 / (2 * k + x_squared * ratio), 1 + total
        total = square * ratio * later
    series = np.where(high, np.log1p(total), 2 * np.log(z) + np.log(ratio * later))
    return series + np.log(special.i0e(x)) - 0.5 * (z - b) ** 2


def _rice_integral(z: Array, b: Array, high: Array) -> Values:
    """As far as the density takes to fall by a factor exp(40)."""
    distance = np.abs(z - b)
    reach = 80 / (np.hypot(distance, 80**0.5) + distance)
    return log_integral(_rice_logpdf, z, np.where(high, reach, -np.minimum(reach, z)), 24, b)


def _rice_log_tail(upper: bool, z: Values, b: Values) -> Values:
    z = np.maximum(z, 0)
    high, product = z > np.hypot(b, 1), z * b
    smaller = patched(np.full(high.shape, -np.inf), product <= 500, _rice_series, z, b, high)
    smaller = patched(smaller, (product > 500) & (z < np.inf), _rice_integral, z, b, high)
    return np.where(high == upper, smaller, log1mexp(smaller))


def _rice_quantile(below: Values, above: Values, b: Values) -> Values:
    rayleigh = np.sqrt(2 * EXPONENTIAL.quantile(below, above))
    low = np.log(np.maximum(b + NORMAL.quantile(below, above), rayleigh))
    return positive_quantile(_rice_log_tail, low, np.log(b + rayleigh), below, above, b)


RICE = Law(_rice_logpdf, _rice_log_tail, _rice_quantile)
