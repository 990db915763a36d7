"""Subsampled LOO and the correction of approximate draws, against R loo 2.9 and closed forms."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import modelcrit as mc
from tests.models import SubsettableMean, normal_scores

pytestmark = pytest.mark.filterwarnings("ignore::modelcrit.ReliabilityWarning")
R = dict(np.load(Path(__file__).with_name("predictive-cases.npz")))


class Line(mc.IModel):
    parameters = (mc.Parameter("a"), mc.Parameter("b"), mc.Parameter("scale", lower=0))
    vectorized = True

    def __init__(self, x, y, law=stats.norm):
        self.x, self.y, self.law = x, y, law

    def pointwise_data_loglik(self, theta):
        return self.law.logpdf(self.y, theta[..., :1] + theta[..., 1:2] * self.x, theta[..., 2:])

    def subset(self, index):
        return Line(self.x[index], self.y[index], self.law)


def r_fit(name):
    model = Line(R["sub_x"], R["sub_y"], {"a": stats.norm, "b": stats.laplace}[name])
    return mc.BayesianAnalysis(model, R[f"sub_{name}_draws"], assume_proper=True)


@pytest.mark.parametrize("surrogate", ["plpd", "lpd", "waic"])
def test_estimates_and_differences_are_rs(surrogate):
    results = {
        m: r_fit(m).subsampled_looic(units=R["sub_index"], surrogate=surrogate) for m in "ab"
    }
    for m, result in results.items():
        _, penalty, looic = R[f"sub_{m}_{surrogate}_estimates"]
        assert_allclose([result.estimate, result.se, result.subsampling_se], looic, 0, 1e-8)
        assert_allclose(result.p_eff, penalty[0], 0, 1e-8)
        assert_allclose(result.surrogate, R[f"sub_{m}_{surrogate}_surrogate"], 0, 1e-8)
        ours = np.c_[result.pointwise, result.pointwise_p, result.pareto_k][R["sub_index"]]
        assert_allclose(ours, R[f"sub_{m}_pointwise"], 0, 1e-8)
    table = mc.compare(results)
    row = table["a"]
    assert_allclose(
        np.array([row.delta, row.se_delta, row.subsampling_se]) / 2,
        R[f"sub_{surrogate}_diff"],
        0,
        1e-8,
    )
    assert "se_subsample" in str(table)


def regression(n, seed, outliers=0):
    """Exact draws under the prior 1 / scale."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(5, n)
    y = 1 + x + rng.standard_t(8, n)
    y[:outliers] += 25
    design = np.c_[np.ones(n), x]
    inverse = np.linalg.inv(design.T @ design)
    best = inverse @ design.T @ y
    scale = np.sqrt(np.square(y - design @ best).sum() / rng.chisquare(n - 2, (1000, 1)))
    draws = np.c_[best + scale * rng.multivariate_normal([0, 0], inverse, 1000), scale]
    return mc.BayesianAnalysis(Line(x, y), draws, assume_proper=True)


def test_the_full_looic_lies_within_the_subsampling_error():
    fit = regression(3000, 0)
    results = [fit.subsampled_looic(100, seed=seed) for seed in range(60)]
    assert all(result.reliable for result in results)
    scores = np.array([(r.estimate - fit.looic.estimate) / r.subsampling_se for r in results])
    assert np.mean(abs(scores) < 2) >= 0.85 and abs(scores).max() < 4
    assert_allclose(
        [(r.se, r.p_eff) for r in results], [(fit.looic.se, fit.looic.p_eff)] * 60, 0.01
    )
    weak = fit.subsampled_looic(200, surrogate="plpd")
    assert results[0].subsampling_se < weak.subsampling_se / 10


def test_an_influential_unit_is_not_missed():
    fit = regression(3000, 1, outliers=1)
    result = fit.subsampled_looic(50)
    assert 0 not in result.units and result.pareto_k[0] == fit.looic.pareto_k[0]
    assert result.reliable == fit.looic.reliable
    assert result.estimate == pytest.approx(fit.looic.estimate, abs=4 * result.subsampling_se)
    assert "missed units" in fit.subsampled_looic(50, surrogate="plpd").reason


class GroupMeans(mc.IModel):
    vectorized = True

    def __init__(self, group, y, size):
        self.group, self.y, self.size = group, y, size
        self.parameters = (mc.Parameter("means", shape=size, prior=stats.norm()),)

    def pointwise_data_loglik(self, theta):
        return -0.5 * (self.y - theta[..., self.group]) ** 2 - 0.5 * np.log(2 * np.pi)

    def subset(self, index):
        return GroupMeans(self.group[index], self.y[index], self.size)

    def fit(self, rng):
        precision = np.bincount(self.group) + 1
        means = np.bincount(self.group, self.y) / precision
        draws = rng.normal(means, precision**-0.5, (1000, len(means)))
        return mc.BayesianAnalysis(self, mc.Draws(draws, independent=True))


def test_the_error_allows_for_rare_groups_that_the_sample_misses():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(7), [8000] + [30] * 6)
    y = rng.normal(size=len(group))
    fits = {"groups": GroupMeans(group, y, 7).fit(rng), "one": GroupMeans(0 * group, y, 1).fit(rng)}
    full = mc.compare(fits)
    table = mc.compare({k: fit.subsampled_looic(units=np.arange(100)) for k, fit in fits.items()})
    result = table.results["groups"]
    assert result.reliable
    assert abs(result.estimate - fits["groups"].looic.estimate) < 3 * result.subsampling_se < 1
    for name in fits:
        assert abs(table[name].delta - full[name].delta) <= 3 * table[name].subsampling_se
    assert table[table.best].subsampling_se == 0


def test_a_model_with_a_subset_is_spared_nearly_all_the_work():
    terms = []

    class Counted(SubsettableMean):
        def pointwise_data_loglik(self, theta):
            terms.append(theta.size * len(self.y))
            return super().pointwise_data_loglik(theta)

    model = Counted(normal_scores(20_000))
    assert mc.BayesianAnalysis(model, model.exact_draws()).subsampled_looic(50).reliable
    assert sum(terms) < 20_000 * 4000 / 30


def test_draws_of_other_data_are_doubted_without_the_full_pass():
    y = normal_scores(2000)
    fit = mc.BayesianAnalysis(SubsettableMean(y), SubsettableMean(y + 0.1).exact_draws())
    assert "not from the posterior" in fit.subsampled_looic(50).reason


def test_switched_labels_fall_back_on_the_draws():
    class Mixture(mc.IModel):
        parameters, vectorized = (mc.Parameter("means", shape=2),), True
        y = np.append(normal_scores(500) - 5, normal_scores(500) + 5)

        def pointwise_data_loglik(self, theta):
            return np.logaddexp(*(-0.5 * (self.y - theta[..., j, None]) ** 2 for j in (0, 1)))

    rng = np.random.default_rng(0)
    draws = rng.normal([-5, 5], 500**-0.5, (1000, 2)) * rng.choice([-1, 1], (1000, 1))
    fit = mc.BayesianAnalysis(Mixture(), draws, assume_proper=True)
    result = fit.subsampled_looic(100)
    assert abs(result.estimate - fit.looic.estimate) < 3 * result.subsampling_se < 2


def test_a_comparison_uses_one_sample_and_extends_it(tmp_path):
    fits = {m: r_fit(m) for m in "ab"}
    small, large = (mc.compare(fits, subsample=size) for size in (40, 160))
    assert set(small.results["a"].units) < set(large.results["b"].units)
    full = mc.compare(fits)["a"].delta
    assert (
        abs(large["a"].delta - full) < 3 * large["a"].subsampling_se < 3 * small["a"].subsampling_se
    )
    small.results["a"].save(tmp_path / "a.mcrit")
    again = mc.compare({"a": mc.load(tmp_path / "a.mcrit"), "b": fits["b"]})
    assert again["a"] == small["a"]
    with pytest.raises(mc.InputError, match="different units"):
        mc.compare({"a": small.results["a"], "b": large.results["b"]})


def test_a_stored_loglik_can_be_subsampled_and_a_large_sample_is_the_whole():
    fit = r_fit("a")
    stored = mc.BayesianAnalysis.from_loglik(fit.model.pointwise_data_loglik(fit.draws[0]))
    result = stored.subsampled_looic(10**6)
    assert (result.estimate, result.subsampling_se) == (pytest.approx(fit.looic.estimate), 0)


@pytest.mark.parametrize(
    "keywords", [{"size": 1}, {"units": [3, 3, 4]}, {"units": [0, 490]}, {"surrogate": "tis"}]
)
def test_bad_requests_are_refused(keywords):
    with pytest.raises(mc.InputError, match=r"Give|Choose"):
        r_fit("a").subsampled_looic(**keywords)


def approximate_fit():
    densities = {"log_density": R["ap_log_q"], "log_joint": R["ap_log_p"]}
    draws = mc.Draws(R["ap_draws"], approximate=True, **densities)
    return mc.BayesianAnalysis(Line(R["ap_x"], R["ap_y"]), draws, assume_proper=True)


def test_the_correction_is_rs():
    fit = approximate_fit()
    loo = fit.looic
    assert_allclose(
        np.c_[loo.pointwise, loo.pareto_k, loo.pointwise_mcse],
        R["ap_pointwise"][:, [0, 2, 3]],
        0,
        1e-8,
    )
    assert_allclose(
        [loo.estimate, loo.se, loo.approximation_k], [*R["ap_estimates"][2], *R["ap_k"]], 0, 1e-8
    )
    quick = fit.subsampled_looic(units=R["ap_index"], surrogate="plpd")
    assert_allclose(
        [quick.estimate, quick.se, quick.subsampling_se], R["ap_sub_estimates"][2], 0, 1e-8
    )
