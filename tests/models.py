"""Small models with known answers, for any test."""

import numpy as np
from scipy import special, stats

import modelcrit as mc

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


def grid(n):
    return (np.arange(n) + 0.5) / n


def normal_scores(n):
    return special.ndtri(grid(n))


class NormalMean(mc.IModel):
    """Unit variance and a Normal(0, 10) prior: everything has a closed form."""

    parameters = (mc.Parameter("mu", prior=stats.norm(0, 10)),)

    def __init__(self, y, **keywords):
        self.y = np.array(y, dtype=float)
        self.observations = mc.Observations(y, **keywords)

    def pointwise_data_loglik(self, theta):
        return -0.5 * (self.y - theta[..., :1]) ** 2 - LOG_ROOT_2PI

    def exact_draws(self, shape=(4, 1000), seed=0):
        precision = len(self.y) + 0.01
        noise = np.random.default_rng(seed).standard_normal((*shape, 1))
        return self.y.sum() / precision + noise / np.sqrt(precision)

    def exact_elpd(self, held_out):
        """The joint predictive log density of these units, given the others."""
        rest, k = np.delete(self.y, held_out), np.size(held_out)
        precision = len(rest) + 0.01
        law = stats.multivariate_normal(
            np.full(k, rest.sum() / precision), np.eye(k) + 1 / precision
        )
        return law.logpdf(self.y[held_out])


class VectorisedMean(NormalMean):
    vectorized = thread_safe = True


class SubsettableMean(VectorisedMean):
    def subset(self, index):
        return type(self)(self.y[index])
