"""A model, and results made by hand, for tests of comparing, showing and saving."""

import numpy as np
from scipy.stats import halfnorm, norm

import modelcrit as mc


class Normal(mc.IModel):
    vectorized = True
    parameters = (
        mc.Parameter("mu", prior=norm(0, 100)),
        mc.Parameter("sigma", lower=0, prior=halfnorm(scale=50)),
    )

    def __init__(self, z, observations=None, declared=True):
        self.z = z
        if declared:
            self.observations = mc.Observations(z) if observations is None else observations

    def pointwise_data_loglik(self, theta):
        return norm.logpdf(self.z, theta[..., :1], theta[..., 1:])


def normal_scores(n):
    return norm.ppf((np.arange(n) + 0.5) / n)


def loo(model, elpd, k=0.2, **fields):
    elpd = np.array(elpd, dtype=float)
    n = len(elpd)
    return mc.LOO.from_pointwise(
        elpd,
        np.full(n, 2 / n),
        model=model,
        n_draws=4000,
        pareto_k=np.array(np.broadcast_to(k, n), dtype=float),
        k_threshold=0.7,
        r_eff=np.ones(n),
        ess=np.linspace(500, 3000, n),
        pointwise_mcse=np.full(n, 0.01),
        mcse=0.01 * n**0.5,
        **fields,
    )


def behind(model, delta, se_delta, n=200, **fields):
    """A LOOIC at exactly this distance, with this paired SE, from `behind(name, 0, 0)`."""
    noise = np.resize([1.0, -1.0], n)
    noise *= se_delta / np.sqrt(n * noise.var(ddof=1))
    return loo(model, norm.logpdf(normal_scores(n)) - (delta / n + noise) / 2, **fields)


def aic(model, estimate, name="aic", **fields):
    return mc.Criterion(name=name, estimate=estimate, p_eff=2.0, model=model, n_obs=30, **fields)
