"""Objective priors against numerical Fisher information and entropy."""

import numpy as np
import pytest
from scipy import special, stats

import modelcrit as mc
from modelcrit.distributions.families.catalogue import FAMILIES
from modelcrit.distributions.priors.objective import routes
from tests.distributions.cases import TYPICAL, even_sample

KNOWN = [("student-t", {"df": 4.0}), ("negative-binomial", {"size": 2.5})]
ONE_FREE = [("normal", {"scale": 2.0}), ("gumbel", {"location": 3.0}), ("weibull", {"shape": 1.6})]
SETTINGS = [*((family, {}) for family in TYPICAL), *KNOWN, *ONE_FREE]
EXTREME = {
    "student-t": [(3, 2, 60)],
    "gamma": [(400, 3)],
    "rice": [(0.015, 1), (0.1, 1), (30, 1), (150, 1)],
    "exponential-logarithmic": [(1e-6, 1), (0.95, 1), (0.999, 1)],
    "beta": [(500, 900)],
    "poisson": [(0.01,), (85,), (300,)],
    "negative-binomial": [(0.01, 2.5), (900, 2.5)],
}


def having(prior):
    return [(name, fixed) for name, fixed in SETTINGS if prior in routes(FAMILIES[name], fixed)]


def expectation_rule(model, theta):
    """Points and weights for a mean over the distribution."""
    if model.family.discrete:
        x = np.arange(30_000.0)
        x = x[model.logpdf(theta, x) > -70]
        return x, np.exp(model.logpdf(theta, x))
    t = np.arange(-70, 71) / 10
    with np.errstate(all="ignore"):
        x = model.family.law.quantile(special.ndtr(t), special.ndtr(-t), *theta[:, None])
    return x, stats.norm.pdf(t) / 10


def information(model, theta):
    x, weights = expectation_rule(model, theta)
    steps = np.diag(np.minimum(1e-4 * np.abs(theta), 1e-3 if theta[0] < 100 else 0.02))
    steps = steps[[name not in model.fixed for name in model.family.names]]
    near, far = (
        model.logpdf(theta + k * steps, x) - model.logpdf(theta - k * steps, x) for k in (1, 2)
    )
    scores = (8 * near - far) / (12 * steps.sum(axis=1)[:, None])
    return (scores * weights) @ scores.T


def check(family, fixed, prior, log_kernel, thetas=None, tolerance=2e-5):
    model = mc.DistributionModel(family, even_sample(family, 9), prior=prior, fixed=fixed)
    if thetas is None:
        typical = np.array(TYPICAL[family])
        thetas = np.array(
            [typical, typical * [1.7, 0.6, 2][: len(typical)], *EXTREME.get(family, [])]
        )
        for name, value in fixed.items():
            thetas[:, model.family.names.index(name)] = value
    gaps = [model.log_prior(theta) - log_kernel(model, theta) for theta in thetas]
    np.testing.assert_allclose(gaps, gaps[0], atol=tolerance, rtol=0)


@pytest.mark.parametrize(("family", "fixed"), having("jeffreys"), ids=str)
def test_jeffreys_is_the_root_determinant(family, fixed):
    check(family, fixed, "jeffreys", lambda *at: np.linalg.slogdet(information(*at))[1] / 2)


@pytest.mark.parametrize(("family", "fixed"), having("mdi"), ids=str)
def test_mdi_is_minus_the_entropy(family, fixed):
    def minus_entropy(model, theta):
        x, weights = expectation_rule(model, theta)
        return weights @ model.logpdf(theta, x)

    check(family, fixed, "mdi", minus_entropy, tolerance=1e-7)


def test_independence_jeffreys():
    def lindley(*at):
        return np.log(information(*at).diagonal()).sum() / 2

    def student(*at):
        return np.linalg.slogdet(information(*at)[1:, 1:])[1] / 2

    check("weighted-lindley", {}, "independence-jeffreys", lindley)
    check("student-t", {}, "independence-jeffreys", student)


def test_students_prior_is_smooth_where_its_series_takes_over():
    model = mc.DistributionModel("student-t", [1, 2, 4], prior="independence-jeffreys")
    below, above, huge = model.log_prior(
        np.array([[0, 1, df] for df in (500 - 1e-7, 500 + 1e-7, 1e12)])
    )
    assert below == pytest.approx(above, abs=1e-7)
    assert huge == pytest.approx(np.log(6**0.5 / 1e24))


@pytest.mark.parametrize(
    ("family", "prior", "interest"),
    [
        *((family, "reference", 0) for family in ("normal", "lognormal", "logistic", "cauchy")),
        ("gumbel", "reference", 0),
        ("weibull", "reference", 0),
        ("nakagami", "reference", 0),
        ("gamma", "reference-shape", 0),
        ("gamma", "reference-rate", 1),
        ("dhillon", "reference-shape", 0),
        ("dhillon", "reference-rate", 1),
        ("exponential-logarithmic", "reference-shape", 0),
        ("exponential-logarithmic", "reference-rate", 1),
        ("weighted-lindley", "reference-rate", 0),
        ("weighted-lindley", "reference-shape", 1),
    ],
)
def test_reference_priors_by_bergers_factorisation(family, prior, interest):
    def nuisance_factor(*at):
        return np.log(information(*at)[1 - interest, 1 - interest]) / 2

    def interest_factor(*at):
        return -np.log(np.linalg.inv(information(*at))[interest, interest]) / 2

    def varying(index):
        return TYPICAL[family] * np.where(np.arange(2) == index, [[1], [0.4], [2.5]], 1)

    check(family, {}, prior, nuisance_factor, varying(1 - interest))
    if family != "weighted-lindley":  # its information does not factorise
        check(family, {}, prior, interest_factor, varying(interest))


@pytest.mark.parametrize(
    ("plain", "twin"), [("inverse-weibull", "frechet"), ("log-logistic", "dhillon")]
)
@pytest.mark.parametrize("prior", ["jeffreys", "weak"])
def test_twin_families_have_one_posterior(plain, twin, prior):
    x, free = even_sample(plain, 9), np.array([[0.3, 0.5], [1.2, 0.9], [0.8, -0.2]])
    first, second = (mc.DistributionModel(name, x, prior=prior) for name in (plain, twin))
    in_scale = first.log_posterior(np.exp(free)) + free.sum(axis=1)
    in_rate = second.log_posterior(
        second.transform.to_natural(free)
    ) + second.transform.log_jacobian(free)
    assert np.ptp(in_scale - in_rate) < 1e-10
