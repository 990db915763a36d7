"""Log kernels of the objective priors that take more than a line, in forms that do not cancel."""

import numpy as np
from scipy import special

from modelcrit.distributions.families.rice import RICE
from modelcrit.distributions.families.special import Values, gauss_legendre


def trigamma(x: Values) -> Values:
    return special.zeta(2, x)


def excess(a: Values) -> Values:
    """a trigamma(a) - 1."""
    return np.where(a > 300, (1 / 2 + (1 / 6 - 1 / (30 * a * a)) / a) / a, a * trigamma(a) - 1)


def half_log(x: Values) -> Values:
    return np.log(x) / 2


def student_independence(location: Values, scale: Values, df: Values) -> Values:
    direct = trigamma(df / 2) - trigamma((df + 1) / 2) - 2 * (df + 3) / (df * (df + 1) ** 2)
    log_b = np.where(df > 500, np.log(6 - (12 - 14 / df) / df) - 4 * np.log(df), np.log(direct))
    return (log_b - np.log1p(3 / df)) / 2 - np.log(scale)


def beta_jeffreys(a: Values, b: Values) -> Values:
    """With h(x) = x - 1 / trigamma(x), det I is the three trigammas times h(a) + h(b) - h(a + b)."""
    x = np.stack([a, b, a + b])
    g = excess(x)
    h = x * g / (1 + g)
    return half_log(h[0] + h[1] - h[2]) + half_log((1 + g) / x).sum(axis=0)


def rice_jeffreys(noncentrality: Values, scale: Values) -> Values:
    b = np.asarray(noncentrality / scale)[..., None]
    nodes, weights = gauss_legendre(64)
    start = np.maximum(b - 9, 0)
    z = start + (b + 9 - start) * nodes
    score = z * special.i1e(z * b) / special.i0e(z * b) - b
    psi = (score**2 * np.exp(RICE.logpdf(z, b)) * (b + 9 - start)) @ weights
    rho = b[..., 0] ** 2
    near_zero = 6 * np.log(b[..., 0]) + np.log((1 - 3 * rho) / 4)
    radicand = np.where(rho > 1e4, 0.5 - 0.75 / rho, (rho + 1) * psi - rho)
    return np.where(rho < 5e-4, near_zero, np.log(radicand)) / 2 - 2 * np.log(scale)


def logarithmic_information(p: Values) -> tuple[Values, Values, Values]:
    """For the exponential-logarithmic law: p^2 I_pp, (p rate)^2 det I, and rate^2 I_rate,rate."""
    q, log = 1 - p, -np.log(p)
    k, series = np.arange(2, 22), np.polynomial.polynomial.polyval
    first = np.where(q < 0.1, series(q, (k - 1) / (k * (k + 1))), ((1 + p) * log - 2 * q) / q**3)
    second = np.where(q < 0.1, series(q, 1 / (k * (k - 1))), (q - p * log) / q**2)
    shape, rate = first / 2 * (q / log) ** 2, special.spence(p) / log
    return shape, shape * rate - (second * q / log) ** 2 / 4, rate


def logarithmic(shape_power: float, determinant_power: float, rate_power: float) -> Values:
    """A product of powers of the three terms of `logarithmic_information`, over shape and rate."""

    def kernel(p: Values, rate: Values) -> Values:
        powers = (shape_power, determinant_power, rate_power)
        terms = zip(powers, logarithmic_information(p), strict=True)
        return sum(power * np.log(term) for power, term in terms) - np.log(p) - np.log(rate)

    return kernel


def logarithmic_mdi(p: Values, rate: Values) -> Values:
    log = -np.log(p)
    return np.log(rate) + np.log((1 - p) / log) + log / 2 - special.spence(p) / log


def lindley_jeffreys(rate: Values, shape: Values) -> Values:
    w = rate + shape
    return half_log((w * w + rate + w) * excess(shape) - 1) - np.log(rate * w)


def lindley_independence(rate: Values, shape: Values) -> Values:
    w = rate + shape
    product = (shape + 1 - (rate / w) ** 2) * (trigamma(shape) - w**-2)
    return half_log(product) - np.log(rate)


def lindley_reference_rate(rate: Values, shape: Values) -> Values:
    return half_log(trigamma(shape) - (rate + shape) ** -2) - np.log(rate)


def lindley_reference_shape(rate: Values, shape: Values) -> Values:
    w, v = rate + shape, np.sqrt(shape + 1) + np.sqrt(shape)
    powers = sum(np.sqrt(a) * np.log(excess(a) / a) for a in (shape, shape + 1)) / (2 * v)
    return half_log(shape * (w * w + rate + w)) - np.log(rate * w * v) + powers


def poisson_mdi(rate: Values) -> Values:
    """Minus the entropy: summed, or from its expansion for a large rate."""
    k = np.arange(200)
    mean = np.asarray(rate)[..., None]
    summed = special.entr(np.exp(special.xlogy(k, mean) - mean - special.gammaln(k + 1))).sum(-1)
    series = half_log(2 * np.pi * np.e * rate) - (1 / 12 + (1 / 24 + 19 / 360 / rate) / rate) / rate
    return -np.where(rate < 90, summed, series)


def negative_binomial_mdi(mean: Values, size: Values) -> Values:
    """Minus the entropy. Malmsten's formula makes the mean log-gamma an integral of the PGF."""
    step = 0.3
    t, m, s = np.exp(np.arange(-75, 16, step)), *(np.asarray(a)[..., None] for a in (mean, size))
    gap = -np.expm1(-t)
    integrand = (np.expm1(-t) - np.expm1(-s * t)) / gap * -np.expm1(-s * np.log1p(m / s * gap))
    integrand = np.where(t > 30, np.exp(-s * t) * np.expm1(-s * np.log1p(m / s)), integrand)
    return step * integrand.sum(-1) - size * np.log1p(mean / size) - mean * np.log1p(size / mean)
