"""Each family's density and two tails in 60-digit arithmetic, written from the definitions."""

from functools import cache

import mpmath

mp = mpmath.mp.clone()
mp.dps = 60
HALF = mp.mpf(1) / 2


def _tail_integral(pdf, x, step, end):
    """From x towards `end`, where the density falls on the scale `step`."""
    points = [x + step * k for k in (0, 1.5, 4, 12, 45) if abs(step * k) < abs(end - x)]
    height = pdf(x)
    last = [end] if len(points) < 5 else []
    with mp.workdps(25):
        area = mp.quad(
            lambda t: pdf(t) / height, [*points, *last], method="gauss-legendre", maxdegree=3
        )
    return abs(area) * height


def _by_integral(pdf, x, mode, sd, low=0):
    step = 1 / max(abs(mp.diff(lambda t: mp.log(pdf(t)), x, h=min(sd, x - low) * 1e-15)), 1 / sd)
    small = _tail_integral(pdf, x, step, mp.inf) if x > mode else _tail_integral(pdf, x, -step, low)
    return (pdf(x), 1 - small, small) if x > mode else (pdf(x), small, 1 - small)


def normal(y):
    return mp.npdf(y), mp.ncdf(y), mp.ncdf(-y)


def logistic(y):
    return 1 / (2 + 2 * mp.cosh(y)), 1 / (1 + mp.exp(-y)), 1 / (1 + mp.exp(y))


def gumbel(y):
    return mp.exp(-y - mp.exp(-y)), mp.exp(-mp.exp(-y)), -mp.expm1(-mp.exp(-y))


def exponential(y):
    return mp.exp(-y), -mp.expm1(-y), mp.exp(-y)


def kappa(y, h):
    if h == 0:
        return gumbel(y)
    logcdf = mp.log1p(-h * mp.exp(-y)) / h
    return mp.exp((1 - h) * logcdf - y), mp.exp(logcdf), -mp.expm1(logcdf)


def gamma(x, a):
    def pdf(t):
        with mp.workdps(60):
            return mp.exp((a - 1) * mp.log(t) - t - log_gamma)

    log_gamma = mp.loggamma(a)
    if a > 2000:
        return _by_integral(pdf, x, a, mp.sqrt(a))
    if x < a:
        lower = mp.gammainc(a, 0, x, regularized=True)
        return pdf(x), lower, 1 - lower
    upper = mp.gammainc(a, x, mp.inf, regularized=True)
    return pdf(x), 1 - upper, upper


def _beta_fraction(x, y, a, b):
    """The continued fraction of DLMF 8.17.22, by Lentz's method."""
    value, c, d, k = 1, mp.mpf(1), 0, 1
    while abs(c * d - 1) > 1e-30:
        m = k // 2
        factor = -(a + m) * (a + b + m) if k % 2 else m * (b - m)
        term = factor * x / ((a + k - 1) * (a + k))
        c, d = 1 + term / c, 1 / (1 + term * d)
        value, k = value * c * d, k + 1
    return x**a * y**b / (a * mp.beta(a, b)) / value


def beta(x, y, a, b):
    """y is 1 - x."""
    pdf = x ** (a - 1) * y ** (b - 1) / mp.beta(a, b)
    if x < (a + 1) / (a + b + 2):
        lower = _beta_fraction(x, y, a, b)
        return pdf, lower, 1 - lower
    upper = _beta_fraction(y, x, b, a)
    return pdf, 1 - upper, upper


def student(y, df):
    outer = beta(df / (df + y * y), y * y / (df + y * y), df / 2, HALF)[1] / 2
    pdf = (1 + y * y / df) ** (-(df + 1) / 2) / (mp.sqrt(df) * mp.beta(HALF, df / 2))
    return (pdf, outer, 1 - outer) if y < 0 else (pdf, 1 - outer, outer)


def scaled(values, slope):
    """After a change of variable with this slope; a negative one swaps the tails."""
    pdf, lower, upper = values
    return (pdf * slope, lower, upper) if slope > 0 else (-pdf * slope, upper, lower)


def linear(law):
    return lambda x, location, scale, *rest: scaled(law((x - location) / scale, *rest), 1 / scale)


def hosking(law):
    def bent(z, k, *rest):
        return scaled(law(-mp.log1p(-k * z) / k if k else z, *rest), 1 / (1 - k * z))

    return linear(bent)


def pearson(z, skew):
    return scaled(gamma(4 / skew**2 + 2 * z / skew, 4 / skew**2), 2 / skew) if skew else normal(z)


def rice(x, shift, scale):
    def pdf(z):
        return z * mp.exp(-(z * z + b * b) / 2) * mp.besseli(0, z * b)

    b = shift / scale
    return scaled(_by_integral(pdf, x / scale, mp.hypot(b, 1), 1), 1 / scale)


def logarithmic(x, p, rate):
    u = (1 - p) * mp.exp(-rate * x)
    lower = mp.log1p((1 - p) * -mp.expm1(-rate * x) / p) / -mp.log(p)
    return -rate * u / ((1 - u) * mp.log(p)), lower, mp.log1p(-u) / mp.log(p)


def lindley(x, rate, shape):
    pairs = zip(gamma(rate * x, shape), gamma(rate * x, shape + 1), strict=True)
    return scaled([(rate * a + shape * b) / (rate + shape) for a, b in pairs], rate)


def poisson(k, rate):
    _, lower, upper = gamma(rate, k + 1)
    return mp.exp(k * mp.log(rate) - rate - mp.loggamma(k + 1)), upper, lower


def negative_binomial(k, mean, size):
    p, q = size / (size + mean), mean / (size + mean)
    return mp.binomial(k + size - 1, k) * p**size * q**k, *beta(p, q, size, k + 1)[1:]


LAWS = {
    "normal": linear(normal),
    "logistic": linear(logistic),
    "gumbel": linear(gumbel),
    "cauchy": linear(lambda y: student(y, mp.mpf(1))),
    "student-t": linear(student),
    "gev": hosking(gumbel),
    "generalised-pareto": hosking(exponential),
    "generalised-logistic": hosking(logistic),
    "generalised-normal": hosking(normal),
    "kappa-4": hosking(kappa),
    "pearson-3": linear(pearson),
    "log-pearson-3": lambda x, *t: scaled(linear(pearson)(mp.log10(x), *t), 1 / (x * mp.ln10)),
    "lognormal": lambda x, *t: scaled(linear(normal)(mp.log(x), *t), 1 / x),
    "exponential": lambda x, rate: scaled(exponential(rate * x), rate),
    "gamma": lambda x, a, rate: scaled(gamma(rate * x, a), rate),
    "chi-squared": lambda x, df: scaled(gamma(x / 2, df / 2), HALF),
    "nakagami": lambda x, a, w: scaled(gamma(a * x * x / w, a), 2 * a * x / w),
    "weibull": lambda x, k, s: scaled(exponential((x / s) ** k), k / x * (x / s) ** k),
    "inverse-weibull": lambda x, k, s: scaled(exponential((s / x) ** k), -k / x * (s / x) ** k),
    "frechet": lambda x, k, rate: scaled(exponential(rate / x**k), -k * rate / x ** (k + 1)),
    "log-logistic": lambda x, k, s: scaled(logistic(k * mp.log(x / s)), k / x),
    "dhillon": lambda x, k, rate: scaled(logistic(mp.log(rate * x**k)), k / x),
    "lomax": lambda x, a, s: scaled(exponential(a * mp.log1p(x / s)), a / (s + x)),
    "rice": rice,
    "exponential-logarithmic": logarithmic,
    "weighted-lindley": lindley,
    "beta": lambda x, a, b: beta(x, 1 - x, a, b),
    "poisson": poisson,
    "geometric": lambda k, p: (p * (1 - p) ** k, *exponential(-(k + 1) * mp.log1p(-p))[1:]),
    "negative-binomial": negative_binomial,
}


@cache
def probabilities(family, x, theta):
    """The density, P(X <= x) and P(X > x)."""
    return LAWS[family](mp.mpf(float(x)), *(mp.mpf(float(value)) for value in theta))


def logs(family, x, theta):
    pdf, lower, upper = probabilities(family, x, theta)
    tails = [mp.log(a) if a < b else mp.log1p(-b) for a, b in ((lower, upper), (upper, lower))]
    return [float(value) for value in (mp.log(pdf), *tails)]


def log_interval(family, low, high, theta):
    (_, to_low, from_low), (_, to_high, from_high) = (
        probabilities(family, x, theta) for x in (low, high)
    )
    if to_low + from_high < HALF:
        return float(mp.log1p(-to_low - from_high))
    return float(mp.log(to_high - to_low if to_high < from_low else from_low - from_high))
