"""Each way in which a likelihood can lack a regular maximum is told from the others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import modelcrit as mc
from tests.analysis import formulas as f
from tests.models import grid

RNG = np.random.default_rng(0)
Z, X = RNG.normal(size=30), np.c_[np.ones(60), RNG.normal(size=(60, 2))]
COIN, GROUP = 1.0 * (RNG.random(60) < 0.5), 1.0 * (np.arange(60) < 8)
UNITS = [(0, 1), (0, 1e-6), (0, 1e9), (1e6, 1)]
STEEP = stats.weibull_min.ppf(grid(30), 0.7)


def unreliable(mle, words):
    with pytest.warns(mc.ReliabilityWarning, match=words):
        assert mle.aic.available and not mle.aic.reliable
    assert words in " ".join(mle.summary.notes)


def absent(model, status, words):
    mle = mc.MaximumLikelihood(model)
    assert mle.status is status
    for name in ("theta", "loglik", "covariance", "summary"):
        with pytest.raises(mc.InputError, match=words):
            getattr(mle, name)
    for criterion in mle.criteria().values():
        assert (
            not criterion.available and np.isnan(criterion.estimate) and words in criterion.reason
        )
    assert mle.name in str(mle)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    ("terms", "parameters"),
    [
        (lambda y, shape, scale: -((y / scale) ** shape), ("shape+", "scale+")),
        (lambda y, mu, sd: special.log_ndtr((mu - np.log(y)) / sd), ("mu", "sd+")),
    ],
)
def test_all_values_censored(terms, parameters, declared):
    model = f.Formula(terms, np.arange(1, 11), *parameters, event=np.zeros(10), declared=declared)
    absent(model, mc.Status.NO_MAXIMUM, "has no maximum")


def test_all_values_censored_is_not_a_rate_of_zero():
    model = f.Formula(lambda y, rate: -rate * y, np.arange(1, 11), "rate+", event=np.zeros(10))
    absent(model, mc.Status.NO_MAXIMUM, "every value is censored")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (f.logistic(X, X[:, 1] > 0.3), "beta[1] = inf"),
        (f.logistic(X * [1, 100, 1e-4] + [0, 1000, 0], X[:, 1] > 0.3), "separates"),
        (f.logistic(np.c_[X, GROUP], np.maximum(COIN, GROUP)), "towards beta[3] = inf."),
        (f.logistic(np.c_[X, 1 - GROUP], np.maximum(COIN, GROUP)), "beta[3] = -inf"),
        (f.Formula(f.student, grid(60), "mu", "scale+", "df+"), "towards df = inf."),
        (
            f.Formula(
                lambda y, a, s: np.log(a / s) - (a + 1) * np.log1p(y / s), grid(50), "a+", "s+"
            ),
            "= inf",
        ),
    ],
)
def test_a_limit_at_infinity(model, words):
    mle = mc.MaximumLikelihood(model)
    assert mle.status is mc.Status.NO_MAXIMUM and words in mle.aic.reason


@pytest.mark.parametrize("seed", range(20))
def test_a_rare_group_with_one_outcome_has_no_maximum_however_far_the_search_runs(seed):
    rng = np.random.default_rng(seed)
    rare = np.arange(1000) < 3
    design = np.c_[np.ones(1000), rng.normal(size=1000), rare]
    mle = mc.MaximumLikelihood(f.logistic(design, (rng.random(1000) < 0.4) & ~rare))
    assert mle.status is mc.Status.NO_MAXIMUM and "beta[2] = -inf" in mle.aic.reason


@pytest.mark.parametrize(
    "model",
    [
        f.Formula(f.normal, np.full(10, 3), "mu", "sigma+"),
        f.Formula(f.normal, np.zeros(10), "mu", "sigma+"),
        f.Formula(f.normal, [1e6 + 0.1], "mu", "sigma+", declared=False),
        f.Formula(lambda y, mu, log_sd: f.normal(y, mu, np.exp(log_sd)), np.full(10, 3), "mu", "s"),
        f.Formula(f.gev, np.full(10, 3), "location", "scale+", "shape"),
        f.Formula(f.weibull, STEEP, "shape+", "scale+", "location"),
        f.Formula(f.weibull, STEEP, "shape+", "scale+", mc.Parameter("m", upper=STEEP.min())),
        f.regression(X, X @ [1, 0.3, 2]),
    ],
)
def test_an_unbounded_likelihood(model):
    absent(model, mc.Status.UNBOUNDED, "is unbounded")


def test_a_funnel_has_no_mode():
    effects, errors = (
        np.array([28, 8, -3, 7, -1, 1, 18, 12]),
        np.array([15, 10, 16, 11, 9, 11, 10, 18]),
    )

    def terms(y, mu, tau, *means):
        return f.normal(y, means, errors) + f.normal(np.array(means), mu, tau)

    model = f.Formula(terms, effects, "mu", "tau+", mc.Parameter("mean", shape=8))
    absent(model, mc.Status.UNBOUNDED, "is unbounded")


def test_a_value_outside_every_support_is_an_error():
    y = np.r_[stats.gamma.ppf(grid(20), 2), -1]
    mle = f.fit(
        lambda y, a, scale: stats.gamma.logpdf(y, a, scale=scale),
        y,
        "a+",
        "scale+",
        vectorized=True,
    )
    with pytest.raises(mc.InputError, match=r"unit 20 .* outside the support"):
        _ = mle.aic


def test_a_model_that_always_raises_shows_its_error():
    with pytest.raises(mc.InputError, match="could not be broadcast"):
        _ = f.fit(lambda y, mu: y - np.full(7, mu), Z, "mu").theta


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(("offset", "unit"), UNITS)
def test_an_edge_of_the_support(offset, unit, declared):
    y = offset + unit * stats.expon.ppf(grid(30))
    mle = f.fit(f.shifted_exponential, y, "location", "scale+", declared=declared)
    scale = (y - y.min()).mean()
    assert mle.status is mc.Status.ON_BOUND
    assert_allclose((mle.theta - [y.min(), scale]) / unit, 0, atol=1e-7)
    assert_allclose(mle.standard_errors, [np.nan, scale / np.sqrt(30)], rtol=1e-4)
    unreliable(mle, "edge of the support")
    assert f.fit(f.uniform, y, "width+", declared=declared).theta == pytest.approx(
        y.max(), rel=1e-12
    )


@pytest.mark.parametrize("unit", [1, 1e9])
def test_a_corner_of_slanted_edges(unit):
    y = unit * (5 + grid(30))
    mle = f.fit(f.uniform, y, "width+", "lower")
    assert_allclose(mle.theta, [np.ptp(y), y.min()], rtol=1e-7)
    assert mle.status is mc.Status.ON_BOUND


def test_a_declared_bound():
    mle = f.fit(f.normal, Z, mc.Parameter("mu", lower=1), "sigma+")
    assert mle.status is mc.Status.ON_BOUND and mle.theta[0] == 1
    assert mle.loglik == pytest.approx(f.normal_maximum(Z - 1), abs=1e-9)
    unreliable(mle, "on a bound")


def test_a_censored_value_far_in_the_tail_drives_a_rice_fit_to_its_bound():
    def terms(y, b, scale):
        z, counts = y / scale, np.arange(60)
        density = np.log(z / scale * special.i0e(z * b)) - (z - b) ** 2 / 2
        weights = stats.poisson.logpmf(counts, b * b / 2)
        tail = special.logsumexp(weights + np.log(special.gammaincc(counts + 1, z[-1] ** 2 / 2)))
        return np.append(density[:-1], tail)

    y = np.append(stats.rice.ppf(grid(500), 1), 15)
    mle = f.fit(terms, y, "b+", "scale+", event=y < 15)
    assert_allclose([*mle.theta, mle.loglik], [0, 1.31307, -632.271], atol=5e-4)
    assert mle.status is mc.Status.ON_BOUND


def test_a_bound_that_the_model_expects_is_no_alarm():
    mle = f.fit(f.uniform, grid(20), "width+", guarantees=mc.Guarantees(on_bound=["width"]))
    assert mle.status is mc.Status.ON_BOUND and mle.aic.reliable


def test_an_empty_category_is_named():
    mle = mc.MaximumLikelihood(f.categorical([3, 2, 0, 5]))
    assert_allclose(mle.theta, [0.3, 0.2, 0, 0.5], atol=1e-6)
    with pytest.warns(mc.ReliabilityWarning, match=r"on a bound \(p\[2\] = 0\)"):
        assert mle.aic.p_eff == 3


@pytest.mark.parametrize(
    ("terms", "parameters", "named"),
    [
        (lambda y, a, b, s: f.normal(y, a + b, s), ("a", "b", "s+"), "a, b,"),
        (lambda y, a, b, s: f.normal(y, a * b, s), ("a", "b", "s+"), "a, b,"),
        (lambda y, a, b, s: f.normal(y, a, s), ("a", "b", "s+"), "b,"),
        (lambda y, a, b, s: f.normal(y, a, s), ("a", "b+", "s+"), "b,"),
        (lambda y, a, b, s: f.normal(y, a, np.hypot(b, s)), ("a", "b+", "s+"), "b, s,"),
    ],
)
def test_a_singular_hessian(terms, parameters, named):
    mle = f.fit(terms, 3 + Z, *parameters, vectorized=True)
    assert mle.status is mc.Status.SINGULAR and np.isnan(mle.standard_errors[1])
    assert mle.loglik == pytest.approx(f.normal_maximum(Z - Z.mean()), abs=1e-7)
    unreliable(mle, f"do not determine {named}")


def test_a_repeated_predictor_leaves_the_others_their_standard_errors():
    y = X @ [1, 2, 3] + np.tile(Z, 2)
    whole = mc.MaximumLikelihood(f.regression(X, y))
    mle = mc.MaximumLikelihood(f.regression(np.c_[X, 1000 * X[:, 2]], y))
    assert mle.loglik == pytest.approx(whole.loglik, abs=1e-8)
    expected = np.insert(whole.standard_errors, 2, np.nan) * [1, 1, 1, np.nan, 1]
    assert_allclose(mle.standard_errors, expected, rtol=1e-4)


@pytest.mark.parametrize("power", [1, -1])
def test_a_spike_whose_formula_drowns_in_rounding(power):
    def gamma(y, shape, size):
        return stats.gamma.logpdf(y, shape, scale=size**power)

    model = f.Formula(gamma, [3.0] * 10, "shape+", "size+", vectorized=True)
    absent(model, mc.Status.UNBOUNDED, "unbounded")


def centred_schools(y):
    errors = np.array([15, 10, 16, 11, 9, 11, 10, 18])
    return f.Formula(
        lambda y, mean, sd, *effects: f.normal(y, np.array(effects), errors),
        y,
        "mean",
        "sd+",
        mc.Parameter("effects", shape=8),
        declared=False,
        log_prior=lambda t: f.normal(t[2:], t[0], t[1]).sum() - np.log1p(t[1] ** 2 / 25),
    )


def test_a_funnel_is_not_followed_to_the_end_but_a_mode_beside_it_is_found():
    y = np.array([28, 8, -3, 7, -1, 1, 18, 12])
    model = centred_schools(y)
    assert mc.MaximumAPosteriori(model).status is mc.Status.UNBOUNDED
    assert len(model.calls) < 10_000
    assert mc.MaximumAPosteriori(centred_schools(8 * y)).status is mc.Status.REGULAR
