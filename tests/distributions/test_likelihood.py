"""The term of every kind of record."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import integrate, stats

import modelcrit as mc
from modelcrit.distributions.families.catalogue import FAMILIES
from tests.distributions.cases import TYPICAL, even_sample, mixed_records

Records = mc.Observations


def terms(family, data, theta):
    return mc.DistributionModel(family, data).pointwise_data_loglik(np.array(theta, float))


def test_each_kind_of_record_in_the_order_given():
    law = stats.weibull_min(1.5, scale=4)
    data = (
        Records.threshold(9, below=40, above=2)
        + Records([2, 3, 2, 2, 2], event=[1, 0, 1, 1, 1])
        + Records.intervals([1, -np.inf, 1], [2, 5, 2])
        + Records.threshold(6, above=3)
    )
    exact, between = law.logpdf(2), np.log(law.cdf(2) - law.cdf(1))
    expected = [40 * law.logcdf(9) + 2 * law.logsf(9), exact, law.logsf(3), exact, exact, exact]
    expected += [between, law.logcdf(5), between, 3 * law.logsf(6)]
    np.testing.assert_allclose(terms("weibull", data, (1.5, 4)), expected, rtol=1e-12)


def test_censored_counts_are_strictly_greater():
    law = stats.poisson(2.5)
    data = Records([3, 0, 2.5], event=[0, 0, 0]) + Records.intervals([1, -np.inf], [3, 0])
    expected = [law.sf(3), law.sf(0), law.sf(2), law.pmf(2) + law.pmf(3), law.pmf(0)]
    np.testing.assert_allclose(np.exp(terms("poisson", data, [2.5])), expected, rtol=1e-12)


@pytest.mark.parametrize("family", [n for n, f in FAMILIES.items() if f.support == "positive"])
def test_a_positive_value_censored_at_zero_says_nothing(family):
    assert terms(family, Records([0, 1, 2], event=[0, 1, 1]), TYPICAL[family])[0] == 0


def test_a_group_with_nothing_above_is_possible_beyond_the_upper_end():
    data = Records([1.0, 2]) + Records.threshold([50, 50], below=[9, 9], above=[0, 1])
    np.testing.assert_array_equal(terms("gev", data, (0, 1, 0.1))[2:], [0, -np.inf])


@pytest.mark.parametrize("family", TYPICAL)
def test_models_keep_the_contract(family):
    model = mc.DistributionModel(family, mixed_records(family, 12))
    assert mc.check_model(model).problems == []
    theta = np.array(TYPICAL[family])
    copy = pickle.loads(pickle.dumps(model))
    assert copy.log_posterior(theta) == model.log_posterior(theta) > -np.inf
    assert model.observations.measure == ("discrete" if model.family.discrete else "continuous")


@pytest.mark.parametrize("family", TYPICAL)
def test_absurd_parameters_give_no_nan_and_no_probability_above_one(family):
    model, rng = mc.DistributionModel(family, mixed_records(family, 6)), np.random.default_rng(0)
    size = (400, len(TYPICAL[family]))
    thetas = 10 ** (rng.normal(size=size) * rng.choice([1, 8, 80], size)).clip(-300, 300)
    thetas *= rng.choice([1, -1, 0], size, p=[0.85, 0.12, 0.03])
    found = model.pointwise_data_loglik(thetas)
    assert (found < np.inf).all()
    assert (found[:, 6:] <= 1e-9).all()
    outside = (thetas < [slot.lower for slot in model.family.slots]).any(axis=1)
    assert (found[outside] == -np.inf).all()
    assert not np.isnan(model.log_prior(thetas)).any()


def test_threads_share_a_model():
    model = mc.DistributionModel("gev", mixed_records("gev"))
    thetas = np.random.default_rng(0).normal(TYPICAL["gev"], 0.1, (16, 50, 3))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.pointwise_data_loglik, thetas))
    np.testing.assert_array_equal(found, model.pointwise_data_loglik(thetas))


@pytest.mark.parametrize("hold", [list, np.array, pd.Series, pl.Series, stats.CensoredData])
def test_plain_columns(hold):
    x = even_sample("gamma", 5)
    np.testing.assert_allclose(terms("gamma", hold(x.tolist()), (2, 1)), stats.gamma.logpdf(x, 2))


@pytest.mark.parametrize(
    ("family", "data", "message"),
    [
        ("gamma", Records([-1, 2, 3, 5], event=[1, 1, 1, 0]), "above 0.*unit 0 at -1"),
        ("lomax", [1, 0, 2], "unit 1 at 0"),
        ("beta", [0.5, 1], "between 0 and 1"),
        ("poisson", [1, 2.5], "whole numbers"),
        ("poisson", Records.intervals([1.2], [1.8]), "outside"),
        ("weibull", Records([1, 2]) + Records.left_censored([0]), "unit 2"),
        ("weibull", Records([1, 2]) + Records.threshold(0, below=1, above=1), "unit 2"),
        ("weibull", Records.uncertain([stats.uniform(-3, 2)]), "outside"),
        ("poisson", Records.uncertain([stats.norm(3)]), "as intervals"),
        ("normal", Records([1, 2], measure="discrete"), "declared discrete"),
        ("normal", np.ones((4, 2)), "one column"),
        ("normal", Records([1, 2], log_jacobian=[0, 1]), "log_jacobian"),
        ("normal", [1, np.nan], "Missing"),
        ("normal", [], "no observations|empty"),
        ("frechet", [1e6, 1.01e6, 1.02e6], "inverse-weibull"),
    ],
)
def test_impossible_data_are_refused_with_the_cause(family, data, message):
    with pytest.raises(mc.InputError, match=message):
        mc.DistributionModel(family, data)


def test_uncertain_records_of_any_width_against_the_normal_closed_form():
    means = np.array([0.5, 0.5, 0.5, 3, -4, 0.5, 30, 100, 2e4, 1e4])
    sds = np.array([1e-6, 0.1, 1, 3, 50, 1e7, 1, 1, 1e4, 0.01])
    data = Records.uncertain([stats.norm(m, s) for m, s in zip(means, sds, strict=True)])
    thetas = np.array([[0, 1], [0.3, 1e-5], [-2, 300]])
    expected = stats.norm.logpdf(means, thetas[:, :1], np.hypot(sds, thetas[:, 1:]))
    np.testing.assert_allclose(terms("normal", data, thetas), expected, atol=1e-8, rtol=1e-13)


@pytest.mark.parametrize(
    "errors",
    [
        [stats.gamma(9, scale=size) for size in (5, 12, 20)],
        [stats.norm(90, 40), stats.norm(loc=120, scale=30), stats.Normal(mu=100, sigma=50)],
        [stats.norm(loc=90, scale=40), stats.norm(scale=30, loc=120)],
    ],
)
def test_uncertain_records_score_together_as_they_do_alone(errors):
    def terms(errors):
        model = mc.DistributionModel("gev", Records.uncertain(errors))
        return model.pointwise_data_loglik(np.array([[100, 30, 0.7], [100, 30, -2]]))

    alone = np.hstack([terms([error]) for error in errors])
    assert terms(errors) == pytest.approx(alone, abs=1e-9)


def test_uncertain_records_with_heavy_tails_edges_and_poles():
    cauchy = Records.uncertain([stats.cauchy(5, 1e3), stats.cauchy(1e6, 0.1)])
    expected = stats.cauchy.logpdf([5, 1e6], 0, [1002, 2.1])
    np.testing.assert_allclose(terms("cauchy", cauchy, (0, 2)), expected, atol=1e-8, rtol=0)
    box = Records.uncertain([stats.uniform(-1, 4), stats.Uniform(a=30, b=500)])
    law = stats.gamma(0.05)
    expected = np.log([law.cdf(3) / 4, law.sf(30) / 470])
    np.testing.assert_allclose(terms("gamma", box, (0.05, 1)), expected, atol=1e-8, rtol=0)
    poles = Records.uncertain([stats.gamma(0.7), stats.expon()])
    expected = [-0.7 * np.log(3) + np.log(2), np.log(2 / 3)]
    np.testing.assert_allclose(terms("exponential", poles, [2]), expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    "error",
    [stats.lognorm(1, scale=50), stats.triang(0.3, 5, 200), stats.norm(30, 40), stats.t(2, 90, 4)],
    ids=lambda error: error.dist.name,
)
@pytest.mark.parametrize(
    ("family", "theta"),
    [("gev", (40, 20, 0.6)), ("generalised-pareto", (20, 9, -0.3)), ("weibull", (0.4, 30))],
)
def test_uncertain_records_against_quadrature(family, theta, error):
    model = mc.DistributionModel(family, Records.uncertain([error]))
    # In the family's probabilities, where the integrand has no pole.
    cuts = np.unique([0, 1, *model.cdf(theta, [5, 65, 80, 90, 100, 205, 1000])])
    parts = integrate.tanhsinh(
        lambda p: error.pdf(model.quantile(theta, p.clip(0, 1))), cuts[:-1], cuts[1:], atol=1e-16
    )
    found = model.pointwise_data_loglik(np.array(theta, float))[0]
    assert found == pytest.approx(np.log(parts.integral.sum()), abs=1e-8)


@pytest.mark.parametrize(
    "error",
    [stats.norm(60, 3), stats.triang(0.3, 40, 30), stats.uniform(20, 25), stats.beta(2, 4, 30, 40)],
)
def test_a_narrow_record_takes_few_nodes_whatever_its_corners(error, monkeypatch):
    model, sizes = mc.DistributionModel("gev", Records.uncertain([error])), []
    kind, logpdf = type(model.family), type(model.family).logpdf
    monkeypatch.setattr(kind, "logpdf", lambda f, x, *t: sizes.append(x.size) or logpdf(f, x, *t))
    law, ends = stats.genextreme(-0.2, 40, 20), error.ppf([1e-14, 0.3, 1 - 1e-14])
    product = lambda x: error.pdf(x) * law.pdf(x)  # noqa: E731
    expected = integrate.quad(product, ends[0], ends[2], points=ends[1:2], epsrel=1e-12, epsabs=0)[
        0
    ]
    found = model.pointwise_data_loglik(np.array([40, 20, -0.2]))
    assert found == pytest.approx(np.log(expected), abs=1e-9) and sizes == [22]


def test_a_corner_of_a_record_is_integrated_wherever_the_family_lies():
    rng = np.random.default_rng(0)
    mean, sd = rng.uniform(15, 50, 1500), 10 ** rng.uniform(-0.5, 1.2, 1500)
    found = terms("normal", Records.uncertain([stats.triang(0.3, 10, 50)]), np.c_[mean, sd])[:, 0]
    z = (mean - np.array([[10], [25], [60]])) / sd
    ramps = sd * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
    exact = np.log(np.array([1 / 15, -1 / 15 - 1 / 35, 1 / 35]) @ ramps / 25)
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-8)
