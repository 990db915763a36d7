"""Standard laws, accurate far into both tails. Each family is one of them, seen through a map."""

import attrs
import numpy as np
from scipy import special

from modelcrit.distributions.families.special import (
    HALF_LOG_2PI,
    LOG_EPSILON,
    Formula,
    Values,
    log1mexp,
    log1p_square,
    log_probability,
    patched,
    softplus,
    two_sided,
)


@attrs.frozen
class Law:
    """A distribution, as three broadcasting formulas. Impossible values may give NaN.

    Attributes:
        logpdf: (x, *parameters) to the log density or mass.
        log_tail: (upper, x, *parameters) to log P(X > x) if `upper`, else log P(X <= x).
        quantile: (below, above, *parameters) to x. Both probabilities are given, so that the
            smaller keeps its digits.
    """

    logpdf: Formula
    log_tail: Formula
    quantile: Formula


def symmetric(logpdf: Formula, logcdf: Formula, lower_quantile: Formula) -> Law:
    return Law(
        logpdf,
        lambda upper, y, *shapes: logcdf(-y if upper else y, *shapes),
        lambda below, above, *shapes: (
            np.sign(above - below) * -np.abs(lower_quantile(np.minimum(below, above), *shapes))
        ),
    )


NORMAL = symmetric(lambda y: -0.5 * y * y - HALF_LOG_2PI, special.log_ndtr, special.ndtri)
LOGISTIC = symmetric(
    lambda y: -np.abs(y) - 2 * np.log1p(np.exp(-np.abs(y))), lambda y: -softplus(-y), special.logit
)
CAUCHY = symmetric(
    lambda y: -np.log(np.pi) - log1p_square(y),
    lambda y: log_probability(np.arctan2(1, -y) / np.pi, np.arctan2(1, y) / np.pi),
    lambda p: -1 / np.tan(np.pi * p),
)
EXPONENTIAL = Law(
    lambda y: np.where(y < 0, -np.inf, -y),
    lambda upper, y: np.minimum(-y, 0) if upper else log1mexp(np.minimum(-y, 0)),
    lambda below, above: -log_probability(above, below),
)


def _log_complement(log_p: Values, leading: Values) -> Values:
    """log(1 - p), which tends to `leading` where 1 - p underflows."""
    return np.where(leading < 2 * LOG_EPSILON, leading, log1mexp(log_p))


GUMBEL = Law(
    lambda y: -y - np.exp(-y),
    lambda upper, y: _log_complement(-np.exp(-y), -y) if upper else -np.exp(-y),
    lambda below, above: -np.log(-log_probability(below, above)),
)
GUMBEL_MINIMUM = Law(
    lambda y: y - np.exp(y),
    lambda upper, y: -np.exp(y) if upper else _log_complement(-np.exp(y), y),
    lambda below, above: np.log(-log_probability(above, below)),
)


def bent(function: Formula, k: Values, z: Values) -> Values:
    """function(k z) / k, for a function with slope 1 at 0, and its limit z as k goes to 0."""
    return patched(function(k * z) / k, np.abs(k) < 1e-200, lambda z: z, z)


def _kappa_logcdf(y: Values, h: Values) -> Values:
    def in_logs(y: Values, h: Values) -> Values:
        t = np.log(np.abs(h)) - y
        return np.where(h > 0, log1mexp(np.minimum(t, 0)), softplus(t)) / h

    gumbel = -np.exp(-y)
    product = h * gumbel  # it cancels against 1 near the lower end, or overflows
    return patched(
        bent(np.log1p, h, gumbel), (product < -0.99) | (product == np.inf), in_logs, y, h
    )


def _kappa_logpdf(y: Values, h: Values) -> Values:
    logcdf = _kappa_logcdf(y, h)
    return np.where(logcdf > -np.inf, (1 - h) * logcdf - y, -np.inf)


def _kappa_log_tail(upper: bool, y: Values, h: Values) -> Values:
    logcdf = np.where(y == -np.inf, y, _kappa_logcdf(y, h))
    return _log_complement(logcdf, -y) if upper else logcdf


KAPPA = Law(
    _kappa_logpdf,
    _kappa_log_tail,
    lambda below, above, h: -np.log(-bent(np.expm1, h, log_probability(below, above))),
)


def _logarithmic_logpdf(y: Values, p: Values) -> Values:
    log_u = np.log1p(-p) - y
    return log_u - log1mexp(log_u) - np.log(-np.log(p))


def _logarithmic_tail(upper: bool, y: Values, p: Values) -> Values:
    y = np.maximum(y, 0)
    if upper:
        log_u = np.log1p(-p) - y
        mass = np.where(log_u < LOG_EPSILON, log_u, np.log(-log1mexp(log_u)))
    else:
        mass = np.log(np.log1p(-np.expm1(-y) * (1 - p) / p))
    return mass - np.log(-np.log(p))


EXPONENTIAL_LOGARITHMIC = Law(
    _logarithmic_logpdf,
    two_sided(_logarithmic_tail),
    lambda below, above, p: np.where(
        below < above,
        -np.log1p(-p * np.expm1(-below * np.log(p)) / (1 - p)),
        np.log1p(-p) - log1mexp(above * np.log(p)),
    ),
)
