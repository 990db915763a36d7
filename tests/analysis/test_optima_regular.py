"""Regular maxima, against closed forms and other fitters, in any units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import modelcrit as mc
from modelcrit.inference.model_objective import objective_of
from modelcrit.inference.optimise import find_maximum
from modelcrit.model.density import Density
from modelcrit.model.evaluator import Evaluator
from tests.analysis import formulas as f
from tests.models import grid

UNITS = [(0, 1), (0, 1e-6), (0, 1e9), (1e6, 1), (-5e9, 1e9)]
Z = np.random.default_rng(0).normal(size=30)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(("offset", "unit"), [*UNITS, (1e9, 1)])
def test_a_normal_fit_is_the_closed_form_in_any_units(offset, unit, declared, vectorized):
    y = offset + unit * Z
    mle = f.fit(f.normal, y, "mu", "sigma+", declared=declared, vectorized=vectorized)
    assert_allclose((mle.theta - [y.mean(), y.std()]) / unit, 0, atol=1e-6)
    assert_allclose(mle.standard_errors, y.std() / np.sqrt([30, 60]), rtol=1e-5)
    assert mle.aic.estimate == pytest.approx(4 - 2 * f.normal_maximum(y - y.mean()), abs=1e-8)
    assert mle.aic.reliable and not mle.aic.notes


@pytest.mark.parametrize("seed", range(12))
def test_regression_with_badly_scaled_correlated_predictors(seed):
    rng = np.random.default_rng(seed)
    n, p = 80, 2 + seed
    clean = np.c_[np.ones(n), rng.normal(size=(n, p - 1))]
    mixing = np.eye(p)
    mixing[0, 1:], mixing[1, 2:] = 10 ** rng.uniform(0, 4, p - 1), 30
    mixing *= 10 ** rng.uniform(-6, 9, p)
    y = (clean @ rng.normal(0, 10, p) + rng.normal(size=n)) * 10 ** rng.uniform(-6, 9)
    beta = np.linalg.lstsq(clean, y)[0]
    residuals, back = y - clean @ beta, np.linalg.inv(mixing)
    covariance = back @ np.linalg.inv(clean.T @ clean) @ back.T * np.mean(residuals**2)
    se = np.sqrt(covariance.diagonal())

    mle = mc.MaximumLikelihood(f.regression(clean @ mixing, y))
    assert mle.aic.estimate == pytest.approx(2 * (p + 1 - f.normal_maximum(residuals)), abs=1e-6)
    assert_allclose((mle.theta[:p] - back @ beta) / se, 0, atol=1e-5)
    assert_allclose((mle.covariance[:p, :p] - covariance) / np.outer(se, se), 0, atol=1e-4)


def test_logistic_regression_agrees_with_statsmodels():
    from statsmodels.discrete.discrete_model import Logit

    rng = np.random.default_rng(1)
    clean = np.c_[np.ones(200), rng.normal(size=(200, 3))]
    y = 1.0 * (rng.random(200) < special.expit(clean @ [0.3, 1, -1, 0]))
    peer, units = Logit(y, clean).fit(disp=False), np.array([1, 1, 1e-6, 1e9])
    mle = mc.MaximumLikelihood(f.logistic(clean * units + [0, 1e6, 0, 0], y))
    assert_allclose([mle.aic.estimate, mle.bic.estimate], [peer.aic, peer.bic], rtol=0, atol=1e-6)
    assert_allclose((mle.theta * units)[1:], peer.params[1:], atol=1e-6)
    assert_allclose((mle.standard_errors * units)[1:], peer.bse[1:], rtol=1e-4)


@pytest.mark.parametrize(("offset", "unit"), [*UNITS, (100, 30), (1000, 300), (5000, 2000)])
def test_the_gev_shape_does_not_depend_on_units(offset, unit):
    y = offset + unit * stats.genextreme.ppf(grid(50), -0.2)
    mle = f.fit(f.gev, y, "location", "scale+", "shape")
    assert mle.theta[2] == pytest.approx(-0.1996, abs=1e-4)
    assert mle.loglik + 50 * np.log(unit / 300) == pytest.approx(-369.120, abs=1e-3)
    assert mle.status is mc.Status.REGULAR


@pytest.mark.parametrize(("offset", "unit"), UNITS)
def test_shapes_with_a_plateau_or_a_pole_elsewhere(offset, unit):
    t, w = stats.t.ppf(grid(100), 3), stats.weibull_min.ppf(grid(100), 2)
    for terms, z, parameters, best in [
        (f.student, t, ("mu", "scale+", "df+"), stats.t.logpdf(t, *stats.t.fit(t))),
        (f.weibull, w, ("k+", "s+", "m"), stats.weibull_min.logpdf(w, *stats.weibull_min.fit(w))),
    ]:
        mle = f.fit(terms, offset + unit * z, *parameters)
        assert mle.loglik + 100 * np.log(unit) == pytest.approx(best.sum(), abs=1e-5)
        assert mle.aic.reliable


def test_a_censored_fit_is_no_worse_than_scipys():
    times = 300 * stats.weibull_min.ppf(grid(60), 1.5)
    y, event = np.minimum(times, 350), times < 350

    def terms(y, shape, scale):
        return np.where(event, f.weibull(y, shape, scale), -((y / scale) ** shape))

    shape, _, scale = stats.weibull_min.fit(stats.CensoredData.right_censored(y, ~event), floc=0)
    mle = f.fit(terms, y, "shape+", "scale+", event=event)
    assert_allclose(mle.theta, [shape, scale], rtol=1e-4)
    assert mle.loglik >= terms(y, shape, scale).sum() - 1e-9


@pytest.mark.parametrize(("offset", "unit"), [*UNITS[:4], (1e4, 10)])
def test_a_mixture_leaves_its_symmetric_start_and_ignores_its_spikes(offset, unit):
    def terms(y, share, a, b, s, t):
        return np.logaddexp(np.log(share) + f.normal(y, a, s), np.log1p(-share) + f.normal(y, b, t))

    z = np.r_[special.ndtri(grid(70)), 4 + 0.7 * special.ndtri(grid(30))]
    best = optimize.minimize(
        lambda theta: -terms(z, *theta).sum(), [0.7, 0, 4, 1, 0.7], method="Nelder-Mead", tol=1e-10
    )
    share = mc.Parameter("share", lower=0, upper=1)
    mle = f.fit(terms, offset + unit * z, share, "a", "b", "s+", "t+", vectorized=True)
    assert mle.loglik + 100 * np.log(unit) == pytest.approx(-best.fun, abs=1e-6)
    assert mle.aic.reliable


@pytest.mark.parametrize("start", [None, [-20]])
def test_the_highest_of_several_maxima_is_found(start):
    y = np.array([-20.1, -20, -19.9, 0, 0.1, 10, 10.1, 10.2, 10.3])
    model = f.Formula(lambda y, mu: -np.log(np.pi * (1 + (y - mu) ** 2)), y, "mu")
    line = np.linspace(-25, 15, 40001)
    highest = line[model.terms(y, line[:, None]).sum(axis=1).argmax()]
    mle = mc.MaximumLikelihood(model, start=start)
    assert mle.theta[0] == pytest.approx(highest, abs=1e-3)


@pytest.mark.parametrize("n", [21, 66])
def test_a_kink_is_a_regular_maximum(n):
    y = 1e3 + np.random.default_rng(n).laplace(size=n)
    scale = np.abs(y - np.median(y)).mean()
    mle = f.fit(f.laplace, y, "location", "scale+")
    assert mle.loglik == pytest.approx(-n * np.log(2 * scale) - n, abs=1e-7)
    assert_allclose(mle.standard_errors, scale / np.sqrt(n), rtol=0.35)
    assert mle.aic.reliable and "not smooth" in mle.aic.notes[0]


def test_median_regression_agrees_with_linear_programming():
    rng, n = np.random.default_rng(2), 40
    design = np.c_[np.ones(n), rng.normal(50, 5, (n, 3))]
    y = design @ [1, 2, 3, 0] + rng.laplace(size=n)
    cost, limits = np.r_[np.zeros(4), np.ones(2 * n)], [(None, None)] * 4 + [(0, None)] * 2 * n
    equations = np.c_[design, np.eye(n), -np.eye(n)]
    least = optimize.linprog(cost, A_eq=equations, b_eq=y, bounds=limits).fun
    mle = mc.MaximumLikelihood(f.regression(design, y, f.laplace))
    assert mle.loglik == pytest.approx(-n * np.log(2 * least / n) - n, abs=1e-5)


def test_a_single_precision_model():
    mle = f.fit(lambda *values: f.normal(*map(np.float32, values)), Z, "mu", "sigma+")
    assert mle.loglik == pytest.approx(f.normal_maximum(Z - Z.mean()), abs=1e-4)
    assert_allclose(mle.standard_errors, Z.std() / np.sqrt([30, 60]), rtol=0.02)


def test_a_model_that_raises_outside_its_support():
    def terms(y, width):
        if width < y.max():
            raise ValueError("too narrow")
        return np.log(2 * (width - y) / width**2)

    y = 500 * (1 - np.sqrt(grid(20)))
    best = optimize.minimize_scalar(lambda w: -terms(y, w).sum(), bounds=(y.max(), 1000))
    assert f.fit(terms, y, "width+").loglik == pytest.approx(-best.fun, abs=1e-8)


def poisson_regression(p, slip=1.0):
    rng = np.random.default_rng(3)
    design = rng.normal(size=(5 * p, p)) * 10 ** rng.uniform(-3, 3, p)
    y = rng.poisson(np.exp(1 + design[:, 0] / design[:, 0].std() / 3))

    def terms(y, *beta):
        return y * (log_mean := design @ beta) - np.exp(log_mean) - special.gammaln(y + 1)

    def gradient(beta):
        return slip * (y - np.exp(design @ beta)) @ design, np.zeros(p)

    return f.Formula(terms, y, mc.Parameter("beta", shape=p), gradient=gradient), design


@pytest.mark.parametrize(("p", "slip"), [(200, 1), (6, 1), (6, -2)])
def test_a_gradient_saves_work_and_a_wrong_one_changes_nothing(p, slip):
    model, design = poisson_regression(p, slip)
    mle = mc.MaximumLikelihood(model)
    means = np.exp(design @ mle.theta)
    se = np.sqrt(np.linalg.inv(design.T * means @ design).diagonal())
    assert_allclose((model.y - means) @ design * se, 0, atol=1e-5)
    assert_allclose(mle.standard_errors, se, rtol=1e-4)
    assert p < 100 or len(model.calls) < p * p / 4


def test_a_vectorised_model_with_a_good_start_takes_few_calls():
    shape, scale = mc.Parameter("k", lower=0, initial=1.3), mc.Parameter("s", lower=0, initial=1.1)
    mle = f.fit(f.weibull, stats.weibull_min.ppf(grid(200), 1.5), shape, scale, vectorized=True)
    # Single points are the start, the result, and the checks that the model has not changed.
    assert mle.aic.reliable and sum(rows > 1 for rows in mle.model.calls) <= 9


@pytest.mark.parametrize(
    "model",
    [
        f.Formula(f.normal, 1e6 + Z, "mu", "sigma+"),
        f.Formula(f.normal, np.full(10, 3), "mu", "sigma+"),
        f.Formula(f.normal, Z, mc.Parameter("mu", lower=1), "sigma+"),
        f.Formula(f.shifted_exponential, Z, "location", "scale+"),
        f.Formula(lambda y, a, b, unused: f.normal(y, a + b, 1), Z, "a", "b", "unused"),
    ],
)
def test_a_sampler_always_gets_a_usable_start(model):
    density = Density(Evaluator(model), prior=True, jacobian=False)
    found = find_maximum(objective_of(density), thorough=False)
    assert density(found.free[None])[0] == pytest.approx(found.value)
    assert np.isfinite(np.linalg.cholesky(found.covariance)).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_large_sample_keeps_five_digits_for_a_parameter_that_few_units_inform(seed):
    rng = np.random.default_rng(seed)
    group = np.repeat([0, 1, 2], [12_000, 8000, 2])
    y = rng.exponential(size=len(group))
    rates = mc.Parameter("rate", lower=0, shape=3)
    mle = f.fit(lambda y, *rate: np.log(rate)[group] - np.array(rate)[group] * y, y, rates)
    exact = np.bincount(group) / np.bincount(group, y)
    assert_allclose(mle.theta, exact, rtol=1e-7)
    assert_allclose(mle.standard_errors, exact / np.sqrt(np.bincount(group)), rtol=2e-5)
