"""A typical member of each family, and samples from it."""

import numpy as np

import modelcrit as mc
from modelcrit.distributions.families.catalogue import FAMILIES

TYPICAL = {
    "normal": (3.0, 2.0),
    "logistic": (3.0, 2.0),
    "gumbel": (3.0, 2.0),
    "cauchy": (3.0, 2.0),
    "student-t": (3.0, 2.0, 4.0),
    "gev": (40.0, 20.0, -0.2),
    "generalised-pareto": (10.0, 5.0, -0.2),
    "generalised-logistic": (40.0, 20.0, -0.2),
    "generalised-normal": (40.0, 20.0, -0.4),
    "kappa-4": (40.0, 20.0, -0.1, -0.3),
    "pearson-3": (40.0, 20.0, 0.8),
    "log-pearson-3": (2.0, 0.3, -0.4),
    "lognormal": (1.0, 0.6),
    "exponential": (0.3,),
    "gamma": (2.5, 0.7),
    "chi-squared": (5.0,),
    "nakagami": (1.7, 4.0),
    "weibull": (1.6, 7.0),
    "inverse-weibull": (3.0, 2.0),
    "frechet": (3.0, 8.0),
    "log-logistic": (3.0, 2.0),
    "dhillon": (3.0, 0.125),
    "lomax": (1.5, 4.0),
    "rice": (3.0, 1.5),
    "exponential-logarithmic": (0.1, 0.5),
    "weighted-lindley": (0.8, 2.0),
    "beta": (2.0, 5.0),
    "poisson": (4.0,),
    "geometric": (0.3,),
    "negative-binomial": (6.0, 2.5),
}


def member(family, p, theta=None):
    """Quantiles of the typical member."""
    with np.errstate(all="ignore"):
        columns = np.array(theta or TYPICAL[family])[:, None]
        return FAMILIES[family].law.quantile(np.asarray(p), 1 - np.asarray(p), *columns)


def even_sample(family, n=40):
    return member(family, (np.arange(n) + 0.5) / n)


def random_sample(family, n, seed=0):
    return member(family, np.random.default_rng(seed).random(n))


def mixed_records(family, n=40):
    """Exact values, and every other kind of record that the family takes."""
    low, middle, high = member(family, [0.2, 0.6, 0.9])
    return (
        mc.Observations(even_sample(family, n))
        + mc.Observations([middle, high], event=[0, 0])
        + mc.Observations.left_censored([low, middle])
        + mc.Observations.intervals([low, middle], [middle, high])
        + mc.Observations.threshold(high, below=9, above=1)
    )
