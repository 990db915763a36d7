"""A Stan fit, a PyMC fit and a hand-written model of the same data, in one table."""

import tempfile
from pathlib import Path

import numpy as np
import pymc as pm
from cmdstanpy import CmdStanModel
from scipy import stats

import modelcrit as mc
from modelcrit_cmdstan import from_cmdstan
from modelcrit_pymc import from_pymc

STAN_CODE = """
data {
  int<lower=0> N, K;
  matrix[N, K] X;
  vector[N] y;
}
parameters {
  vector[K] beta;
  real<lower=0> sigma;
}
model {
  beta ~ normal(0, 10);
  sigma ~ normal(0, 5);
  y ~ normal(X * beta, sigma);
}
generated quantities {
  vector[N] log_lik;
  for (i in 1:N) log_lik[i] = normal_lpdf(y[i] | X[i] * beta, sigma);
}
"""

rng = np.random.default_rng(1)
x = rng.uniform(-2, 2, size=120)
y = 1 + 2 * x + 0.5 * x**2 + rng.normal(size=120)
powers = np.vander(x, 3, increasing=True)


def line_in_stan(folder):
    source = Path(folder, "regression.stan")
    source.write_text(STAN_CODE)
    program = CmdStanModel(stan_file=source)
    data = {"N": len(y), "K": 2, "X": powers[:, :2], "y": y}
    fit = program.sample(data, seed=1, show_progress=False)
    return from_cmdstan(fit, model=program, data=data, observed="y")


def parabola_in_pymc():
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=3)
        sigma = pm.HalfNormal("sigma", 5)
        pm.Normal("y", powers @ beta, sigma, observed=y)
        trace = pm.sample(chains=2, cores=1, random_seed=1, progressbar=False)
    return from_pymc(trace, model)


class HeavyTailedParabola(mc.IModel):
    parameters = (
        mc.Parameter("beta", shape=3, prior=stats.norm(0, 10)),
        mc.Parameter("sigma", lower=0, prior=stats.halfnorm(scale=5)),
    )
    observations = mc.Observations(y, measure="continuous")
    vectorized = True

    def pointwise_data_loglik(self, theta):
        beta, sigma = theta[..., :3], theta[..., 3:]
        return stats.t.logpdf(y, 3, beta @ powers.T, sigma)


with tempfile.TemporaryDirectory() as folder:
    fits = {
        "line (Stan)": line_in_stan(folder),
        "parabola (PyMC)": parabola_in_pymc(),
        "heavy tails (NumPy)": mc.BayesianAnalysis(HeavyTailedParabola(), seed=1),
    }
    print(mc.compare(fits))
    print(mc.compare(fits, criterion="dic"))
