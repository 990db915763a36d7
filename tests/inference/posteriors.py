"""Posteriors with known answers. Each function returns a model and exact draws to compare with.

The exact draws come from closed forms or from quadrature on a grid.
"""

import numpy as np
from scipy import special, stats

import modelcrit as mc
from modelcrit import Parameter as P

EXACT = 60_000


class Model(mc.IModel):
    """`terms` takes each element of theta as a column, and counts what it is given."""

    vectorized = True

    def __init__(self, terms, *parameters):
        self.terms, self.parameters, self.evaluations = terms, parameters, 0

    def pointwise_data_loglik(self, theta):
        self.evaluations += theta[..., 0].size
        return self.terms(*np.moveaxis(theta, -1, 0)[..., None])


class ArrayModel(Model):
    """`terms` takes theta whole."""

    def pointwise_data_loglik(self, theta):
        self.evaluations += theta[..., 0].size
        return self.terms(theta)


def normal_terms(y, mean, sd):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def from_grid(model, rng, *axes):
    """Draws by quadrature. Each axis gives the edges of the cells."""
    lows = np.stack(np.meshgrid(*(a[:-1] for a in axes)), -1).reshape(-1, len(axes))
    widths = np.stack(np.meshgrid(*map(np.diff, axes)), -1).reshape(-1, len(axes))
    with np.errstate(all="ignore"):
        heights = np.concatenate(
            [model.log_posterior(part) for part in np.array_split(lows + widths / 2, 100)]
        )
    mass = np.exp(heights - heights.max()) * widths.prod(axis=1)
    cells = rng.choice(len(mass), EXACT, p=mass / mass.sum())
    model.evaluations = 0
    return lows[cells] + widths[cells] * rng.random((EXACT, len(axes)))


def normal_of(y, rng):
    """Flat priors on the mean and the standard deviation."""
    model = Model(lambda mu, sd: normal_terms(y, mu, sd), P("mu"), P("sigma", lower=0))
    sd = np.sqrt(len(y) * y.var() / rng.chisquare(len(y) - 2, EXACT))
    return model, np.column_stack([rng.normal(y.mean(), sd / np.sqrt(len(y))), sd])


def normal(rng):
    return normal_of(rng.normal(3, 2, 200), rng)


def normal_of_four_points(rng):
    return normal_of(rng.normal(3, 2, 4), rng)


def huge_units(rng):
    return normal_of(rng.normal(5e9, 1e9, 30), rng)


def tiny_units(rng):
    return normal_of(rng.normal(5e-6, 1e-7, 30), rng)


def skewed(rng):
    """No events: the density is infinite at 0, so there is no mode in natural units."""
    model = Model(lambda rate: -rate * np.ones(5), P("rate", prior=stats.gamma(0.3)))
    return model, rng.gamma(0.3, 1 / 6, (EXACT, 1))


def cauchy(rng):
    model = Model(lambda x: -np.log1p((x - 7) ** 2), P("x"))
    return model, 7 + rng.standard_cauchy((EXACT, 1))


def two_cauchys(rng):
    model = ArrayModel(lambda x: -np.log1p(x**2), P("x", shape=2))
    return model, rng.standard_cauchy((EXACT, 2))


def correlated(rng):
    """A line through the years 2000 to 2004: the correlation is -0.9999998."""
    x = np.linspace(2000, 2004, 40)
    y = rng.normal(0.5 * x)
    model = Model(lambda a, b: normal_terms(y, a + b * x, 1), P("a"), P("b"))
    slope = rng.normal(np.polyfit(x, y, 1)[0], 1 / np.sqrt(40 * x.var()), EXACT)
    return model, np.column_stack([rng.normal(y.mean() - slope * x.mean(), 40**-0.5), slope])


def uniform_of(y):
    return Model(lambda top: np.where(y <= top, -np.log(top), -np.inf), P("top", lower=0))


def uniform(rng):
    y = rng.uniform(0, 700, 25)
    return uniform_of(y), y.max() * (1 + rng.pareto(24, (EXACT, 1)))


def shifted_exponential_of(y, rng):
    def terms(start, rate):
        return np.where(y >= start, np.log(rate) - rate * (y - start), -np.inf)

    rate = rng.gamma(len(y), 1 / (y - y.min()).sum(), EXACT)
    exact = np.column_stack([y.min() - rng.exponential(1 / (len(y) * rate)), rate])
    return Model(terms, P("start"), P("rate", lower=0)), exact


def shifted_exponential(rng):
    return shifted_exponential_of(rng.exponential(3, 30) - 40, rng)


def gev(rng):
    y = stats.genextreme(0.25, 100, 20).ppf((np.arange(25) + 0.5) / 25)

    def terms(location, scale, shape):
        base = 1 + shape * (y - location) / scale
        log_t = -np.log(base) / shape
        return np.where(base > 0, (1 + shape) * log_t - np.exp(log_t) - np.log(scale), -np.inf)

    shape = P("shape", lower=-0.9, upper=0.8, initial=0.1)
    model = Model(terms, P("location"), P("scale", lower=0), shape)
    axes = np.linspace(75, 125, 71), np.linspace(9, 50, 71), np.linspace(-0.9, 0.8, 69)
    return model, from_grid(model, rng, *axes)


def banana(rng):
    model = Model(lambda x, y: normal_terms(x, 0, 1) + normal_terms(y, x**2, 0.2), P("x"), P("y"))
    x = rng.normal(size=EXACT)
    return model, np.column_stack([x, rng.normal(x**2, 0.2)])


def thin_ridge(rng):
    """A growth curve whose limit the data hardly see: a long, curved, narrowing tail."""
    x = np.linspace(0, 5, 15)
    y = 10 * (1 - np.exp(-0.25 * x))
    limit, rate = P("limit", lower=0, upper=100), P("rate", lower=0, upper=6)
    model = Model(lambda a, k: normal_terms(y, a * (1 - np.exp(-k * x)), 1), limit, rate)
    return model, from_grid(model, rng, np.geomspace(3, 100, 500), np.geomspace(0.005, 6, 700))


def two_modes(rng):
    """A square root of either sign, with a prior that favours one."""
    y = rng.normal(9, 1, 20)
    model = Model(lambda root: normal_terms(y, root**2, 1), P("root", prior=stats.norm(1, 2)))
    return model, from_grid(model, rng, np.linspace(-4, 4, 8001))


EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])  # Rubin (1981)
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
_HYPER = P("mu", prior=stats.norm(0, 5)), P("tau", prior=stats.halfcauchy(scale=5))


def _schools_exact(rng):
    marginal = Model(lambda mu, tau: normal_terms(EFFECTS, mu, np.hypot(ERRORS, tau)), *_HYPER)
    axes = np.linspace(-12, 21, 200), np.geomspace(1e-4, 100, 400)
    mu, tau = from_grid(marginal, rng, *axes).T[..., None]
    variance = 1 / (tau**-2 + ERRORS**-2)
    return mu, tau, rng.normal(variance * (mu / tau**2 + EFFECTS / ERRORS**2), np.sqrt(variance))


def eight_schools(rng):
    def terms(theta):
        return normal_terms(EFFECTS, theta[..., :1] + theta[..., 1:2] * theta[..., 2:], ERRORS)

    mu, tau, effects = _schools_exact(rng)
    model = ArrayModel(terms, *_HYPER, P("z", shape=8, prior=stats.norm()))
    return model, np.hstack([mu, tau, (effects - mu) / tau])


def centred_eight_schools(rng):
    """A funnel, with no mode in any coordinates."""

    def terms(theta):
        effects = theta[..., 2:]
        population = normal_terms(effects, theta[..., :1], theta[..., 1:2])
        return normal_terms(EFFECTS, effects, ERRORS) + population

    return ArrayModel(terms, *_HYPER, P("effect", shape=8)), np.hstack(_schools_exact(rng))


def _predictors(rng, n, p):
    """Correlated, and in very different units."""
    return (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) * 10 ** rng.uniform(-2, 2, p)


def linear_regression(rng, n=100, p=29):
    x = _predictors(rng, n, p)
    y = rng.normal(x @ (1 / x.std(axis=0)), 2)
    model = ArrayModel(
        lambda theta: normal_terms(y, theta[..., :p] @ x.T, theta[..., p:]),
        P("beta", shape=p),
        P("sigma", lower=0),
    )
    best, squares = np.linalg.lstsq(x, y)[:2]
    sd = np.sqrt(squares / rng.chisquare(n - p - 1, (EXACT, 1)))
    noise = rng.normal(size=(EXACT, p)) @ np.linalg.inv(np.linalg.qr(x, "r")).T
    return model, np.hstack([best + sd * noise, sd])


def logistic_regression(rng, p=30):
    """Thirty groups behind a dense design matrix: each group's probability is exactly beta."""
    x, trials = _predictors(rng, p, p), rng.integers(10, 40, p)
    wins = rng.binomial(trials - 4, rng.uniform(0.1, 0.9, p)) + 2

    def terms(beta):
        logit = beta @ x.T
        return wins * logit - trials * np.logaddexp(0, logit)

    logits = special.logit(rng.beta(wins, trials - wins, (EXACT, p)))
    return ArrayModel(terms, P("beta", shape=p)), logits @ np.linalg.inv(x).T


def errors_in_standard_units(draws, exact):
    """(check, p): errors in units of the Monte Carlo error of 2,000 independent draws.

    The checks are five tail and central probabilities, and the mean and variance. For those two,
    both samples are clipped to the central 99.8%, so that they exist for heavy tails too.
    """
    levels = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    low, high, *cuts = np.quantile(exact, [0.001, 0.999, *levels], axis=0)
    centre = exact.clip(low, high).mean(axis=0)

    def statistics(values):
        centred = values.clip(low, high) - centre
        return np.array([*(values <= cut for cut in cuts), centred, centred**2])

    truth = statistics(exact)
    error = statistics(draws.reshape(-1, exact.shape[1])).mean(axis=1) - truth.mean(axis=1)
    return error / truth.std(axis=1) * np.sqrt(2000)
