"""The highest of many maxima, or a doubt; and verdicts that are true."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import modelcrit as mc
from modelcrit import Parameter as P
from tests.analysis import formulas as f
from tests.analysis import planted_modes as planted
from tests.distributions.cases import random_sample
from tests.models import grid

pytestmark = pytest.mark.filterwarnings("ignore::modelcrit.errors.ReliabilityWarning")


@pytest.mark.parametrize("family", planted.DEVELOPMENT)
def test_a_planted_maximum_is_found(family):
    # A sharp step has a flat top, where AIC's theory does not hold.
    assert planted.optimiser_outcome(family, 1) == (True, family is not planted.step)


@pytest.mark.parametrize("family", [planted.cycle, planted.level_shift, planted.point_source])
def test_the_sampler_finds_a_planted_mode(family):
    assert planted.sampler_outcome(family, 2) == (True, True)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_planted_maximum_is_found_in_a_single_term(seed):
    rng = np.random.default_rng(seed)
    x, frequency = np.sort(rng.uniform(0, 100, 80)), rng.uniform(0.3, 4)
    y = rng.normal(1.3 * np.sin(frequency * x))

    def whole(_, size, w, sd):
        return f.normal(y, size * np.sin(w * x), sd).sum(axis=-1, keepdims=True)

    parameters = "size", P("w", lower=0.1, upper=5), "sd+"
    mle = f.fit(whole, [0], *parameters, declared=False, vectorized=True)
    best = local_maximum(mle.model, [1.3, frequency, 1])
    assert mle.aic.reliable and mle.loglik == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("when", [P("when", lower=1, upper=98), P("when", initial=50)])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_sharp_step_is_doubted_for_its_jumps(seed, when):
    x, rng = np.arange(100.0), np.random.default_rng(seed)
    y = rng.normal(1.2 * (x > rng.uniform(10, 90)))

    def terms(y, before, change, when, sd):
        return f.normal(y, before + change * (x > when), sd)

    mle = f.fit(terms, y, "before", "change", when, "sd+", vectorized=True)
    splits = (np.r_[y[:k] - y[:k].mean(), y[k:] - y[k:].mean()] for k in range(1, 100))
    assert mle.loglik == pytest.approx(max(map(f.normal_maximum, splits)), abs=1e-6)
    assert mle.status is mc.Status.DISCONTINUOUS
    assert f"jumps round its maximum (when = {mle.theta[2]:.6g})" in mle.aic.doubts[0]


@pytest.mark.parametrize("own_draws", [False, True])
def test_dic_is_doubted_between_modes(own_draws):
    """The likelihood is highest in the gap, so p_D is positive and gives no warning of its own."""
    prior = stats.dweibull(8)
    model = f.Formula(lambda y, mu: f.normal(y, mu, 1), [-1, 1], P("mu", prior=prior))
    model.vectorized = True
    fit = mc.BayesianAnalysis(model, seed=1, progress=False)
    fit = mc.BayesianAnalysis(model, fit.draws) if own_draws else fit
    assert not fit.posterior.doubts and fit.dic.p_eff > 0
    assert not fit.dic.reliable and "several modes" in fit.dic.doubts[0]


def cycle_of(frequency):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 100, 60))

    def terms(y, a, b, w, sd):
        return f.normal(y, a * np.sin(w * x) + b * np.cos(w * x), sd)

    y = rng.normal(2 * np.sin(3.3 * x))
    parameters = planted.effect("a"), planted.effect("b"), frequency, planted.NOISE
    return f.Formula(terms, y, *parameters, vectorized=True)


@pytest.mark.parametrize("frequency", [P("w", lower=0.1, upper=1e5), P("w", initial=1)])
def test_too_many_maxima_are_a_doubt(frequency):
    aic = mc.MaximumLikelihood(cycle_of(frequency)).aic
    assert not aic.reliable and "more local maxima in w than could be searched" in " ".join(
        aic.doubts
    )


def test_too_many_modes_are_a_doubt():
    fit = mc.BayesianAnalysis(cycle_of(P("w", lower=0.1, upper=1e5)), seed=1, progress=False)
    assert "more modes in w than could be searched" in fit.posterior.doubts[0]


def test_an_unbounded_phase_is_no_alarm():
    x = np.arange(50.0)
    y = np.random.default_rng(0).normal(2 * np.sin(x + 1))
    mle = f.fit(
        lambda y, a, phase, sd: f.normal(y, a * np.sin(x + phase), sd), y, "a", "phase", "sd+"
    )
    design = np.c_[np.sin(x), np.cos(x)]
    best = f.normal_maximum(y - design @ np.linalg.lstsq(design, y)[0])
    assert mle.aic.reliable and mle.loglik == pytest.approx(best, abs=1e-7)


def test_the_mode_is_never_below_a_draw_that_no_search_would_find():
    def terms(y, mu):
        return np.logaddexp(f.normal(y, mu, 1), 3 + f.normal(y, mu - 1234.5, 0.01))

    model = f.Formula(terms, [0.0], "mu", vectorized=True)
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(4, 500, 1))
    draws[2, 7] = 1234.49
    fit = mc.BayesianAnalysis(model, mc.Draws(draws, independent=True), assume_proper=True)
    assert fit.mode.theta[0] == pytest.approx(1234.5)
    assert fit.aic.estimate == pytest.approx(2 - 2 * terms(0, 1234.5))


def test_the_mode_comes_from_the_draws_whichever_is_asked_for_first():
    model, _ = planted.cycle(np.random.default_rng(3))
    first, second = (mc.BayesianAnalysis(model, seed=1, progress=False) for _ in range(2))
    aic, draws = first.aic, second.posterior.flat
    assert aic.estimate == second.aic.estimate
    assert model.log_posterior(first.mode.theta) >= model.log_posterior(draws).max()


def mixture(y, **keywords):
    def terms(y, share, a, b, s, t):
        parts = (
            np.log(share) + f.normal(np.log(y), a, s),
            np.log1p(-share) + f.normal(np.log(y), b, t),
        )
        return np.logaddexp(*parts) - np.log(y)

    model = f.Formula(terms, y, P("share", lower=0, upper=1), "a", "b", "s+", "t+", vectorized=True)
    return mc.MaximumLikelihood(model, **keywords)


def local_maximum(model, start):
    def loss(theta):
        return -model.pointwise_data_loglik(theta).sum()

    return -optimize.minimize(loss, start, method="Nelder-Mead", tol=1e-9).fun


def test_a_lognormal_mixture_does_not_collapse():
    mle = mixture(np.exp(np.r_[9 + special.ndtri(grid(60)), 11.5 + 0.3 * special.ndtri(grid(20))]))
    best = local_maximum(mle.model, [0.75, 9, 11.5, 1, 0.3])
    assert mle.aic.reliable and mle.loglik == pytest.approx(best, abs=1e-6)


def test_a_regular_start_is_not_left_for_a_near_spike():
    logs = np.r_[special.ndtri(grid(60)), 3 + 0.6 * special.ndtri(grid(40)), 1.2 + 0.004 * grid(4)]
    start = [0.6, 0, 3, 1, 0.6]
    mle = mixture(np.exp(logs), start=start)
    assert mle.aic.reliable and mle.loglik == pytest.approx(
        local_maximum(mle.model, start), abs=1e-6
    )


def test_a_near_spike_is_not_reliable():
    logs = np.r_[special.ndtri(grid(60)), 1.2 + 1e-6 * grid(3)]
    aic = mixture(np.exp(logs), start=[0.95, 0, 1.2000005, 1, 3e-7]).aic
    assert not aic.reliable and "close to a spike" in aic.doubts[0]


def test_a_censored_weibull_mixture_has_a_regular_maximum():
    hours, failed = np.repeat([2.0, 8, 9, 20, 20], [1, 9, 5, 10, 75]), np.arange(100) < 25

    def terms(y, share, k, m, s, t):
        parts = [
            np.where(failed, f.weibull(y, *p), -((y / p[1]) ** p[0])) for p in ((k, s), (m, t))
        ]
        return np.logaddexp(np.log(share) + parts[0], np.log1p(-share) + parts[1])

    mle = f.fit(terms, hours, P("share", lower=0, upper=1), "k+", "m+", "s+", "t+", event=failed)
    assert mle.status is mc.Status.REGULAR
    assert mle.loglik == pytest.approx(local_maximum(mle.model, [0.14, 18, 4.4, 8.6, 31]), abs=1e-6)


@pytest.mark.parametrize("fixed", [None, {"shape": 2}])
def test_a_pearson_3_at_its_greatest_skew_is_a_shifted_exponential(fixed):
    times = np.array([1.0, 2, 3, 4, 5] + [6] * 100)
    model = mc.DistributionModel("pearson-3", mc.Observations(times, event=times < 6), fixed=fixed)
    mle = mc.MaximumLikelihood(model)
    assert mle.status is mc.Status.ON_BOUND
    assert mle.loglik == pytest.approx(5 * np.log(5 / 510) - 5, abs=1e-5)


def pearson_profile(y, quantile, level):
    """The highest log-likelihood with that quantile, from a grid and then Nelder-Mead."""

    def loglik(log_scale, skew):
        scale = np.exp(log_scale)
        location = quantile - scale * stats.pearson3.ppf(level, skew)
        return np.nan_to_num(stats.pearson3.logpdf(y, skew, location, scale).sum(axis=-1), nan=-1e9)

    logs, skews = np.log(y.std()) + np.linspace(-1, 1.5, 150), np.linspace(-2, 2, 82)
    values = loglik(logs[:, None, None], skews[:, None])
    i, j = np.unravel_index(values.argmax(), values.shape)
    return -optimize.minimize(
        lambda t: -loglik(t[0], t[1].clip(-2, 2)), [logs[i], skews[j]], method="Nelder-Mead"
    ).fun


@pytest.mark.parametrize(
    "y",
    [
        np.log10(random_sample("log-pearson-3", 30, 12)),
        -np.random.default_rng(1).gamma(0.9, size=25),
    ],
)
def test_a_maximum_on_a_bound_and_an_edge_has_the_right_name_and_limits(y):
    mle = mc.MaximumLikelihood(mc.DistributionModel("pearson-3", y))
    assert "on a bound (shape = -2)" in mle.aic.doubts[0]
    limits = mle.profile_limits(lambda t: stats.pearson3.ppf(0.99, t[:, 2], t[:, 0], t[:, 1]))
    falls = [mle.loglik - pearson_profile(y, end, 0.99) for end in (limits.lower, limits.upper)]
    assert not limits.doubts
    assert_allclose(falls, stats.chi2.ppf(0.95, 1) / 2, atol=2e-3)


@pytest.mark.parametrize("seed", [0, 4, 9])
def test_a_generalised_logistic_of_a_heavy_tail_is_bounded(seed):
    y = np.random.default_rng(seed).pareto(0.9, 25)
    mle = mc.MaximumLikelihood(mc.DistributionModel("generalised-logistic", y))
    lomax = optimize.minimize_scalar(
        lambda s: -stats.lomax.logpdf(y - y.min(), 1, 0, s).sum(), bounds=(0.01, 50)
    )
    assert mle.loglik > -lomax.fun - 1e-4


def test_a_corner_of_two_slanted_edges():
    y = 2 * stats.beta(2, 2).rvs(100, random_state=1) - 1

    def loss(p):
        ends = (np.array([y.min() - 1e-12, y.max() + 1e-12]) - p[0]) / p[1]
        return -stats.truncnorm.logpdf(y, *ends, *p).sum()

    best = optimize.minimize(loss, [0, 0.5], method="Nelder-Mead")
    mle = mc.MaximumLikelihood(mc.DistributionModel(stats.truncnorm, y))
    assert mle.loglik == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.parametrize("start", [(-2000, 50, 0.8), (-1500, 45, 0.85)])
def test_a_thin_curved_ridge_has_a_regular_top(start):
    x = np.linspace(7.5, 12, 150)

    def mean(a, b, c):
        return a * (b + x) ** (-1 / c)

    y = np.random.default_rng(1).normal(mean(-2500, 46, 0.93), 0.002)
    tight = {"xtol": 1e-14, "ftol": 1e-14, "max_nfev": 20_000}
    peer = optimize.least_squares(
        lambda p: mean(*p) - y, [-2500, 46, 0.93], "3-point", method="lm", **tight
    )
    model = f.Formula(lambda y, *t: f.normal(y, mean(*t[:3]), t[3]), y, "a", "b", "c", "sd+")
    mle = mc.MaximumLikelihood(model, start=dict(zip("abc", start, strict=True)))
    assert mle.aic.reliable and mle.loglik == pytest.approx(f.normal_maximum(peer.fun), abs=1e-6)
    gauss_newton = np.linalg.norm(np.linalg.pinv(peer.jac), axis=1) * peer.fun.std()
    assert_allclose(mle.standard_errors[:3], gauss_newton, rtol=0.05)


def growth_curve(seed):
    """Richards's, with no start: the fit, and the log-likelihood that least squares reaches."""
    x, truth = np.arange(1.0, 16), [700, 5.3, 0.76, 1.3]

    def mean(a, b, c, d):
        return a / (1 + np.exp(b - c * x)) ** (1 / d)

    def terms(y, *theta):
        return f.normal(y, mean(*theta[:4]), theta[4])

    y = np.random.default_rng(seed).normal(mean(*truth), 28)
    peer = optimize.least_squares(lambda p: mean(*p) - y, truth, xtol=1e-12, ftol=1e-12)
    return f.fit(terms, y, *"abcd", "sd+", vectorized=True), f.normal_maximum(peer.fun)


@pytest.mark.parametrize("seed", [40, 41])
def test_a_growth_curve_is_not_left_on_the_ridge_of_its_gompertz_limit(seed):
    mle, best = growth_curve(seed)
    assert mle.aic.reliable and mle.loglik == pytest.approx(best, abs=1e-6)


def test_a_growth_curve_at_its_gompertz_limit_is_not_unbounded():
    mle, best = growth_curve(14)
    assert mle.status is not mc.Status.UNBOUNDED and not mle.aic.reliable
    assert mle.highest_loglik == pytest.approx(best, abs=0.01)


def test_a_large_regression_takes_one_hessian():
    rng, p = np.random.default_rng(0), 20
    design = rng.normal(size=(4000, p)) + rng.normal(size=(4000, 1))
    model = f.logistic(design, rng.logistic(design @ rng.normal(0, 0.2, p)) > 0)
    assert mc.MaximumLikelihood(model).aic.reliable and len(model.calls) < 2 * p * p


@pytest.mark.parametrize(
    ("vectorized", "name", "advice"),
    [
        (False, "sd", r"theta\[2\]\."),
        (False, "beta", r"theta\[0:2\]"),
        (True, "sd", r"theta\[\.\.\., 2, None\]"),
    ],
)
def test_theta_by_name_is_told_what_to_write(vectorized, name, advice):
    model = f.Formula(None, grid(5), P("beta", shape=2), "sd+", vectorized=vectorized)
    model.pointwise_data_loglik = lambda theta: theta[name] * grid(5)
    with pytest.raises(mc.InputError, match=f"For {name}, write {advice}"):
        _ = mc.MaximumLikelihood(model).aic
    assert f"For {name}, write" in str(mc.check_model(model))


def test_a_parameter_that_the_likelihood_never_reads_is_not_surveyed():
    rng = np.random.default_rng(0)
    group = np.resize(np.arange(30), 150)
    y, evaluated = rng.normal(size=30)[group] + rng.normal(size=150), []

    class Groups(mc.IModel):
        vectorized = True
        observations = mc.Observations(y)
        parameters = (mc.Parameter("a", shape=(30,)), mc.Parameter("mu"))

        def pointwise_data_loglik(self, theta):
            evaluated.append(np.size(theta) // 31)
            return stats.norm.logpdf(y, theta[..., group])

    with pytest.warns(mc.ReliabilityWarning, match="do not determine mu"):
        aic = mc.MaximumLikelihood(Groups()).aic
    means = np.bincount(group, y) / 5
    assert aic.estimate == pytest.approx(62 - 2 * stats.norm.logpdf(y, means[group]).sum())
    assert sum(evaluated) < 30_000  # a survey of mu makes it some 80,000


MIRRORS = {
    "kink": (lambda m: abs(m - 3), 4.5),
    "square": (lambda m: (m - 3) ** 2, 4.2),
    "cubic": (lambda m: (m - 3) ** 3 - 3 * (m - 3), 4.9),
}


@pytest.mark.parametrize("parameter", ["m", "m+", P("m", lower=-20, upper=50)])
@pytest.mark.parametrize("n", [30, 2000])
@pytest.mark.parametrize("shape", MIRRORS)
def test_the_higher_of_two_mirrored_peaks_is_found(shape, n, parameter):
    curve, truth = MIRRORS[shape]
    for seed, sd in enumerate([0.15, 0.3, 0.5, 1]):
        x, noise = np.random.default_rng(seed).normal(size=(2, n))

        def mean(m, x=x):
            return curve(m) + 0.15 * (m - 3) * x

        y = mean(truth) + sd * noise
        mle = f.fit(lambda y, m, s: f.normal(y, mean(m), s), y, parameter, "s+")
        assert mle.loglik >= max(f.normal_maximum(y - mean(m)) for m in np.linspace(0, 6, 300))


def test_an_exact_symmetry_is_no_reason_to_restart():
    y = np.random.default_rng(0).normal(1.5, 0.5, 200)
    calls = []
    for mean in (lambda m: m + 1, lambda m: (m + 1) ** 2):
        mle = f.fit(lambda y, m, s, mean=mean: f.normal(y, mean(m), s), y, "m", "s+")
        assert mle.aic.reliable and mle.loglik == pytest.approx(f.normal_maximum(y - y.mean()))
        calls.append(len(mle.model.calls))
    assert calls[1] < calls[0] + 200


def test_overlapping_bumps_with_no_start_and_no_range_are_right_or_doubted():
    x, truth = np.arange(1.0, 251), np.array([99, 0.011, 100, 111, 23, 74, 148, 20])

    def curve(b):
        bumps = (b[j] * np.exp(-(((x - b[j + 1]) / b[j + 2]) ** 2)) for j in (2, 5))
        return b[0] * np.exp(-b[1] * x) + sum(bumps)

    y = curve(truth) + 2.2 * np.random.default_rng(0).normal(size=250)
    mle = f.fit(lambda y, *b: f.normal(y, curve(b), b[-1]), y, P("b", shape=8), "s+")
    assert not mle.aic.reliable or mle.loglik > f.normal_maximum(y - curve(truth))
