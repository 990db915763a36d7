"""Which error law best predicts Newcomb's measurements of the speed of light?

Data: Simon Newcomb's 66 passage times of 1882, in nanoseconds above 24,800, as tabulated by
S. M. Stigler (1977), "Do robust estimators work with real data?", Annals of Statistics 5(6).
"""

import warnings

from scipy import stats

import modelcrit as mc

# fmt: off
TIMES = [
    28, 26, 33, 24, 34, -44, 27, 16, 40, -2, 29, 22, 24, 21, 25, 30, 23, 29, 31, 19, 24, 20,
    36, 32, 36, 28, 25, 21, 28, 29, 37, 25, 28, 26, 30, 32, 36, 26, 30, 22, 36, 23, 27, 27,
    28, 27, 31, 27, 26, 33, 26, 32, 32, 24, 39, 28, 24, 25, 32, 25, 29, 27, 28, 29, 16, 23,
]
# fmt: on


class Errors(mc.IModel):
    """Measurements scattered about one true value by some law."""

    parameters = (
        mc.Parameter("centre", prior=stats.norm(0, 100)),
        mc.Parameter("scale", lower=0, prior=stats.halfnorm(scale=50)),
    )
    vectorized = True  # optional: theta may hold many draws, which is much faster

    def __init__(self, y, law, *shape):
        self.observations = mc.Observations(y, measure="continuous")
        self.law, self.shape = law, shape

    def pointwise_data_loglik(self, theta):
        centre, scale = theta[..., 0, None], theta[..., 1, None]
        return self.law.logpdf(self.observations.values, *self.shape, centre, scale)

    def distribution(self, theta):  # optional: for predictions and predictive checks
        return self.law(*self.shape, theta[..., 0, None], theta[..., 1, None])


models = {
    "normal": Errors(TIMES, stats.norm),
    "laplace": Errors(TIMES, stats.laplace),
    "student": Errors(TIMES, stats.t, 3),
}
fits = {name: mc.BayesianAnalysis(model, name=name, seed=1) for name, model in models.items()}

warnings.simplefilter("ignore", mc.ReliabilityWarning)  # what is printed says the same

# Does each law fit at all?
for name in ("student", "normal"):
    print(fits[name].predictive_check, end="\n\n")

print(mc.compare(fits), end="\n\n")

# The outlier at -44 defeats importance sampling under the normal law. Repair that one term.
print(mc.compare(fits, criterion="repaired_looic"))
