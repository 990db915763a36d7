"""LOO from approximate draws whose density is known, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import modelcrit as mc
from tests.models import SubsettableMean, normal_scores

pytestmark = pytest.mark.filterwarnings("ignore::modelcrit.ReliabilityWarning")


def normal_approximation(shift, width, seed):
    model = SubsettableMean(normal_scores(30))
    law = stats.norm(shift * 30**-0.5, width * 30**-0.5)
    values = law.rvs((4000, 1), random_state=seed)
    draws = mc.Draws(values, approximate="laplace", log_density=law.logpdf(values[:, 0]))
    return mc.BayesianAnalysis(model, draws), sum(model.exact_elpd([i]) for i in range(30))


@pytest.mark.parametrize("seed", range(10))
def test_a_corrected_looic_is_the_closed_form(seed):
    fit, exact = normal_approximation(1, 1.6, seed)
    assert fit.looic.reliable and abs(fit.looic.elpd - exact) < 4 * fit.looic.mcse
    assert fit.looic.p_eff == pytest.approx(0.97, abs=0.06)  # as from exact draws
    assert "Use looic" in fit.waic.reason and abs(fit.waic.elpd - exact) > 1


def test_an_approximation_that_is_too_narrow_stays_unreliable():
    reason = normal_approximation(2, 0.3, 0)[0].looic.reason
    assert "too far from the posterior" in reason and "repaired" not in reason


@pytest.mark.parametrize(("shift", "width"), [(3, 1), (1, 1), (0, 2), (0, 0.5)])
def test_the_posteriors_density_in_place_of_the_approximations_is_doubted(shift, width):
    given = normal_approximation(shift, width, 0)[0]
    draws = mc.Draws(
        given.draws, approximate=True, log_density=given.model.log_posterior(given.draws)
    )
    fit = mc.BayesianAnalysis(given.model, draws)
    for result in (fit.looic, fit.subsampled_looic(20), fit.grouped(np.arange(30) // 2).looic):
        assert "Give the approximation's own" in result.reason


def test_a_density_that_cannot_be_the_draws_is_refused():
    values = np.random.default_rng(0).normal(size=(100, 1))
    for draws, density in ((values, np.zeros(99)), (values[np.arange(100) // 2], np.zeros(100))):
        with pytest.raises(mc.InputError, match="log_density"):
            mc.Draws(draws, approximate=True, log_density=density)


def test_the_error_covers_what_a_narrow_approximation_leaves():
    fits = [normal_approximation(0, w, seed) for w in (0.6, 0.7, 0.8) for seed in range(20)]
    errors = [abs(f.looic.elpd - exact) / f.looic.mcse for f, exact in fits if f.looic.reliable]
    assert len(errors) > 30 and np.mean(np.less(errors, 3)) >= 0.9


class Shares(mc.IModel):
    """Groups of 12 trials, each group with its own chance."""

    vectorized = True

    def __init__(self, groups, rng):
        self.y = rng.random((groups, 12)) < 0.3
        self.parameters = [
            mc.Parameter("p", lower=0, upper=1, shape=groups, prior=stats.beta(2, 2))
        ]
        self.a, self.b = 2 + self.y.sum(axis=1), 2 + (~self.y).sum(axis=1)

    def pointwise_data_loglik(self, theta):
        return np.log(np.where(self.y.ravel(), *(p.repeat(12, -1) for p in (theta, 1 - theta))))

    def approximated(self, law, rng, jacobians):
        z = law.rvs((4000, len(self.a)), random_state=rng)
        p = special.expit(np.log(self.a / self.b) + z * np.sqrt(1 / self.a + 1 / self.b))
        return p, (law.logpdf(z) - jacobians * np.log(p * (1 - p))).sum(axis=1)


class Rate(mc.IModel):
    parameters = (mc.Parameter("rate", lower=0, prior=stats.expon()),)
    vectorized = True

    def __init__(self, n, rng):
        self.y = rng.exponential(size=n)

    def pointwise_data_loglik(self, theta):
        return np.log(theta) - theta * self.y

    def approximated(self, law, rng, jacobians):
        z, shape = law.rvs((4000, 1), random_state=rng), len(self.y) + 1
        rate = shape / (1 + self.y.sum()) * np.exp(z / np.sqrt(shape))
        return rate, (law.logpdf(z) - jacobians * np.log(rate))[:, 0]


def corrected(kind, size, law, seed, jacobians=1):
    rng = np.random.default_rng(seed)
    model = kind(size, rng)
    values, density = model.approximated(law, rng, jacobians)
    return mc.BayesianAnalysis(model, mc.Draws(values, approximate=True, log_density=density)).looic


MODELS = [(Rate, 10), (Rate, 60), (Shares, 1), (Shares, 4)]


@pytest.mark.parametrize("jacobians", [0, -1])
@pytest.mark.parametrize("law", [stats.norm(0, 1.4), stats.t(5, 0, 1.2)])
@pytest.mark.parametrize(("kind", "size"), MODELS)
def test_a_density_in_unconstrained_units_is_doubted(kind, size, law, jacobians):
    results = [corrected(kind, size, law, seed, jacobians) for seed in range(8)]
    assert not any(result.reliable for result in results)
    assert sum("subtract the log Jacobian" in result.reason for result in results) >= 6


@pytest.mark.parametrize(
    "law", [stats.norm(0, 1.4), stats.t(5, 0, 1.2), stats.skewnorm(-1, 1, 1.7)]
)
@pytest.mark.parametrize(("kind", "size"), MODELS)
def test_a_density_in_natural_units_raises_no_alarm(kind, size, law):
    results = [corrected(kind, size, law, seed) for seed in range(8)]
    assert not any("log_density" in result.reason for result in results)
    assert sum(result.reliable for result in results) >= 7  # a normal's tails can give a high k


@pytest.mark.parametrize(
    "law", [stats.uniform(-5, 10), stats.loggamma(10, -7, 3), stats.nct(5, 0.3)]
)
@pytest.mark.parametrize(("kind", "size"), [(Rate, 10), (Shares, 30)])
def test_an_unusual_approximation_is_not_called_a_wrong_density(kind, size, law):
    assert not any("density of these" in corrected(kind, size, law, s).reason for s in range(3))
