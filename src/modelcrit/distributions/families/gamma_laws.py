"""The standard laws that rest on the incomplete gamma and beta functions."""

import numpy as np
from scipy import special

from modelcrit.distributions.families.laws import EXPONENTIAL, NORMAL, Law, symmetric
from modelcrit.distributions.families.roots import (
    continuous_quantile,
    count_quantile,
    positive_quantile,
)
from modelcrit.distributions.families.special import (
    HALF_LOG_2PI,
    LOG_2,
    Formula,
    Values,
    log1mexp,
    log1p_square,
    log_beta,
    log_far_tail,
    log_positive,
    log_probability,
    patched,
    softplus,
    stirling_error,
    two_sided,
)

# SciPy's incomplete gamma and beta functions are not trusted below this log probability.
LOG_UNDERFLOW = -460.0


def _gamma_logpdf(y: Values, a: Values) -> Values:
    return a * (y - np.expm1(y)) + (0.5 * np.log(a) - HALF_LOG_2PI - stirling_error(a))


def _gamma_far_tail(upper: bool, y: Values, a: Values) -> Values:
    outer = np.minimum(log_far_tail(_gamma_logpdf, y, a * np.expm1(y), a), 0)
    return np.where((y > 0) == upper, outer, log1mexp(outer))


def _gamma_tail(upper: bool, y: Values, a: Values) -> Values:
    x = a * np.exp(y)
    values = np.log((special.gammaincc if upper else special.gammainc)(a, x))
    # For a large shape, SciPy's series stops short from 4.5 standard deviations on.
    far = (values < LOG_UNDERFLOW) | (x < 1e-290) | ((a > 1e4) & (y * y * a > 16))
    return patched(values, far, lambda y, a: _gamma_far_tail(upper, y, a), y, a)


def _gamma_quantile(below: Values, above: Values, a: Values) -> Values:
    x = np.empty(np.broadcast(below, a).shape)
    x = patched(x, below <= above, special.gammaincinv, a, below)
    y = np.log(patched(x, below > above, special.gammainccinv, a, above) / a)

    def refined(y: Values, below: Values, above: Values, a: Values) -> Values:
        reach = 1 / np.sqrt(a)
        return continuous_quantile(LOG_GAMMA.log_tail, y - reach, y + reach, below, above, a)

    return patched(y, (a > 1e4) & (y * y * a > 16) & np.isfinite(y), refined, y, below, above, a)


# The log of a gamma variable with shape a and mean 1.
LOG_GAMMA = Law(_gamma_logpdf, two_sided(_gamma_tail), _gamma_quantile)


def _beta_logpdf(y: Values, a: Values, b: Values) -> Values:
    return -a * softplus(-y) - b * softplus(y) - log_beta(a, b)


def _beta_far_tail(y: Values, a: Values, b: Values) -> Values:
    decay = b * special.expit(y) - a * special.expit(-y)
    outer = np.minimum(log_far_tail(_beta_logpdf, y, decay, a, b), 0)
    return np.where(decay < 0, outer, log1mexp(outer))


def _beta_tail(upper: bool, y: Values, a: Values, b: Values) -> Values:
    if upper:
        y, a, b = -y, b, a
    mass = special.betainc(a, b, special.expit(y))
    mass = patched(mass, y > 7, lambda y, a, b: special.betaincc(b, a, special.expit(-y)), y, a, b)
    values = np.log(mass)
    return patched(values, (values < LOG_UNDERFLOW) | (np.abs(y) > 660), _beta_far_tail, y, a, b)


def _beta_quantile(below: Values, above: Values, a: Values, b: Values) -> Values:
    def log_point(below: Values, above: Values, a: Values, b: Values) -> Values:
        x = np.empty(np.broadcast(below, a, b).shape)
        x = patched(x, below < above, special.betaincinv, a, b, below)
        x = patched(x, below >= above, special.betainccinv, a, b, above)
        leading = (log_probability(below, above) + np.log(a) + log_beta(a, b)) / a
        return np.where(leading < -200, leading, np.log(x))

    return log_point(below, above, a, b) - log_point(above, below, b, a)


# The logit of a beta variable.
LOGIT_BETA = Law(_beta_logpdf, two_sided(_beta_tail), _beta_quantile)


def _student_logcdf(y: Values, df: Values) -> Values:
    outer = _beta_tail(True, 2 * np.log(np.abs(y)) - np.log(df), 0.5, df / 2) - LOG_2
    return np.where(y < 0, outer, np.log1p(-np.exp(outer)))


STUDENT = symmetric(
    lambda y, df: (
        -(df + 1) / 2 * log1p_square(y / np.sqrt(df)) - (log_beta(0.5, df / 2) + np.log(df) / 2)
    ),
    _student_logcdf,
    lambda p, df: np.sqrt(df) * np.exp(_beta_quantile(1 - 2 * p, 2 * p, 0.5, df / 2) / 2),
)

# Below this skew, the first term of Temme's uniform expansion is exact to 1e-10.
SLIGHT_SKEW = 1e-4


def _skewed(gamma: Formula, slight: Formula, skew: Values, *arguments: Values) -> Values:
    """Pearson III's formula as a gamma law, or as a perturbed normal where the skew is slight."""
    nearly_normal = np.abs(skew) < SLIGHT_SKEW
    values = gamma(*arguments, np.where(nearly_normal, 1.0, skew))
    return patched(values, nearly_normal, slight, *arguments, skew)


def _log1p_clipped(t: Values) -> Values:
    return np.log1p(np.maximum(t, -1))


def _pearson_score(z: Values, skew: Values) -> Values:
    """The normal score that has the same exponent as Pearson III's density."""
    t = np.where(skew == 0, 0, z * skew / 2)
    series = 1 - t * (2 / 3 - t * (1 / 2 - t * (2 / 5 - t / 3)))
    ratio = np.where(np.abs(t) < 1e-3, series, 2 * (t - _log1p_clipped(t)) / t / t)
    return np.where(np.isinf(z), z, z * np.sqrt(ratio))


def _pearson_logpdf(z: Values, skew: Values) -> Values:
    def gamma(z: Values, skew: Values) -> Values:
        t, a = z * (skew / 2), 4 / skew**2
        y = np.log1p(t)
        return (a - 1) * y - a * t - (HALF_LOG_2PI + stirling_error(a))

    def slight(z: Values, skew: Values) -> Values:
        return NORMAL.logpdf(_pearson_score(z, skew)) - np.log1p(z * skew / 2) - skew**2 / 48

    return _skewed(gamma, slight, skew, z)


def _pearson_log_tail(upper: bool, z: Values, skew: Values) -> Values:
    def gamma(z: Values, skew: Values) -> Values:
        y, a = _log1p_clipped(z * skew / 2), 4 / skew**2
        if (skew > 0).all() or (skew < 0).all():
            return LOG_GAMMA.log_tail(upper == (skew > 0).all(), y, a)
        values = np.full(y.shape, np.nan)
        values = patched(values, skew > 0, lambda *p: LOG_GAMMA.log_tail(upper, *p), y, a)
        return patched(values, skew < 0, lambda *p: LOG_GAMMA.log_tail(not upper, *p), y, a)

    def slight(z: Values, skew: Values) -> Values:
        score = _pearson_score(z, skew)
        bend = np.where(np.abs(skew * score) < 1, skew * score, 0)
        return NORMAL.log_tail(upper, score + skew / 6 * (1 - bend / 24))

    return _skewed(gamma, slight, skew, z)


def _pearson_quantile(below: Values, above: Values, skew: Values) -> Values:
    def gamma(below: Values, above: Values, skew: Values) -> Values:
        sides = np.where(skew > 0, below, above), np.where(skew > 0, above, below)
        return np.expm1(_gamma_quantile(*sides, 4 / skew**2)) * 2 / skew

    def slight(below: Values, above: Values, skew: Values) -> Values:
        z = NORMAL.quantile(below, above)
        series = z + (z * z - 1) * skew / 6 + (z**3 - 7 * z) * skew**2 / 144
        return np.where(np.isinf(z), np.where(z * skew < 0, -2 / skew, z), series)

    return _skewed(gamma, slight, skew, below, above)


# Mean 0 and standard deviation 1.
PEARSON = Law(_pearson_logpdf, _pearson_log_tail, _pearson_quantile)


def _lindley_logpdf(x: Values, rate: Values, shape: Values) -> Values:
    gamma = _gamma_logpdf(np.log(x) + np.log(rate / shape), shape)
    return gamma + (np.log1p(x) - np.log(x)) - np.log1p(shape / rate)


def _lindley_tail(upper: bool, x: Values, rate: Values, shape: Values) -> Values:
    first, second = (
        _gamma_tail(upper, log_positive(x) + np.log(rate / a), a) for a in (shape, shape + 1)
    )
    return np.logaddexp(first - np.log1p(shape / rate), second - np.log1p(rate / shape))


def _lindley_quantile(below: Values, above: Values, rate: Values, shape: Values) -> Values:
    low, high = (_gamma_quantile(below, above, a) + np.log(a / rate) for a in (shape, shape + 1))
    return positive_quantile(_lindley_tail, np.maximum(low, -745), high, below, above, rate, shape)


WEIGHTED_LINDLEY = Law(_lindley_logpdf, two_sided(_lindley_tail), _lindley_quantile)


def _counting(logpmf: Formula, log_tail: Formula) -> Law:
    """A law on 0, 1, 2, ... from its formulas for such values."""

    def anywhere(upper: bool, x: Values, *parameters: Values) -> Values:
        values = log_tail(upper, np.floor(np.clip(x, 0, 1e300)), *parameters)
        return np.where(x < 0, 0.0 if upper else -np.inf, values)

    return Law(logpmf, anywhere, lambda *arguments: count_quantile(anywhere, 0, *arguments))


POISSON = _counting(
    lambda k, rate: np.where(k == 0, -rate, _gamma_logpdf(np.log(rate / k), k) - np.log(k)),
    lambda upper, k, rate: LOG_GAMMA.log_tail(not upper, np.log(rate) - np.log1p(k), k + 1),
)
GEOMETRIC = _counting(
    lambda k, p: np.log(p) + np.where(k == 0, 0, k * np.log1p(-p)),
    lambda upper, k, p: EXPONENTIAL.log_tail(upper, -(k + 1) * np.log1p(-p)),
)
NEGATIVE_BINOMIAL = _counting(
    lambda k, mean, size: (
        -size * np.log1p(mean / size)
        - np.where(k == 0, 0, k * np.log1p(size / mean) + log_beta(size, k) + np.log(k))
    ),
    lambda upper, k, mean, size: LOGIT_BETA.log_tail(upper, np.log(size / mean), size, k + 1),
)
