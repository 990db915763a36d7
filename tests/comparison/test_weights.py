import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import modelcrit as mc
from modelcrit.comparison import stacking
from tests.comparison.results import aic, loo, normal_scores


def grid(n, location, scale):
    """Each normal model's log density at n normal scores: (model, unit)."""
    return norm.logpdf(normal_scores(n)[:, None], location, scale).T.copy()


def weights_of(elpd, weights=None, **keywords):
    table = mc.compare({k: loo("", row) for k, row in enumerate(elpd)}, weights=weights, **keywords)
    return np.array([table[k].weight for k in range(len(elpd))])


def certified(elpd):
    """The stacking weights, once extended precision has shown that they are optimal."""
    weights = weights_of(elpd)
    density = np.exp(elpd - elpd.max(axis=0)).astype(np.longdouble)
    assert (density / (weights @ density) - 1).sum(axis=1).max() < 1e-6
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1, abs=1e-14)
    return weights


def score(elpd):
    return logsumexp(elpd, b=certified(elpd)[:, None], axis=0).sum()


@pytest.mark.parametrize("offset", [0, -800, 800, -1e6])
def test_stacking_ignores_an_offset(offset):
    assert certified(grid(30, [-0.5, 1], 1) + offset) == pytest.approx([0.72035, 0.27965], abs=1e-5)


def test_stacking_models_that_each_rule_out_some_observations():
    elpd = np.array([[0, -1000.0]] * 20 + [[-1000, 0]] * 10).T
    assert certified(elpd) == pytest.approx([2 / 3, 1 / 3], abs=1e-9)


def test_a_model_that_is_always_worse_gets_nothing():
    elpd = grid(30, [-0.5], 1)[0]
    assert certified(np.array([elpd, elpd - 1e4])).tolist() == [1, 0]


def test_the_only_model_to_allow_one_outlier_keeps_its_share():
    elpd = np.zeros((2, 10_000))
    elpd[1], elpd[0, 0] = -1000, -5000
    assert certified(elpd)[1] == pytest.approx(1e-4, rel=1e-6)


@pytest.mark.parametrize(("models", "best"), [(20, -282.9615), (50, -282.9574)])
def test_stacking_many_similar_models(models, best):
    assert score(grid(200, np.linspace(-3, 3, models), 0.5)) == pytest.approx(best, abs=1e-4)


def test_stacking_200_models():
    assert score(grid(2000, np.linspace(-3, 3, 200), 0.5)) > score(grid(2000, [-1, 0, 1], 0.5))


@pytest.mark.parametrize("n", [100_000, 1_000_000])
def test_stacking_many_observations(n):
    elpd = grid(n, 0, [0.3, 0.6, 0.9, 1.5, 3])
    assert certified(elpd) == pytest.approx([0, 0, 0.8779, 0.1221, 0], abs=1e-4)
    if n == 100_000:
        assert score(elpd) == pytest.approx(-142267.83, abs=0.005)


def test_duplicates_share_their_weight_equally():
    expected = [0.72035 / 3, 0.27965, 0.72035 / 3, 0.72035 / 3]
    assert certified(grid(30, [-0.5, 1, -0.5, -0.5], 1)) == pytest.approx(expected, abs=1e-5)


AWKWARD = {
    "any scale": lambda r, m, n: r.normal(size=(m, n)) * 10 ** r.uniform(-12, 4),
    "outliers": lambda r, m, n: r.standard_cauchy((m, n)),
    "near twins": lambda r, m, n: (
        r.normal(size=(3, n))[r.integers(3, size=m)]
        + r.normal(size=(m, n)) * 10 ** r.uniform(-16, -3)
    ),
    "mixtures": lambda r, m, n: np.log(r.dirichlet([0.3] * 3, m) @ r.lognormal(0, 3, (3, n))),
    "zeros": lambda r, m, n: -1000.0 * (r.random((m, n)) < r.random()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", AWKWARD)
def test_stacking_is_certified_on_awkward_problems(kind):
    rng = np.random.default_rng(1)
    for models in (1, 2, 5, 40):
        for n in (1, 2, 30, 1000):
            certified(AWKWARD[kind](rng, models, n))


def test_stacking_says_when_it_stops_short(monkeypatch):
    monkeypatch.setattr(stacking, "MOST_STEPS", 1)
    with pytest.warns(mc.ReliabilityWarning, match="short of the best"):
        weights_of(grid(200, [-1, 0, 2], 0.5))


@pytest.mark.parametrize("n", [40, 3000])
def test_pseudo_bma_plus_agrees_with_a_plain_bayesian_bootstrap(n):
    rng = np.random.default_rng(2)
    elpd = rng.normal(size=(3, n)) / np.sqrt(n)
    elpd[0] += 4 / n
    elpd[0, 7] -= 4  # skews the bootstrap, so that a normal approximation would fail
    plain = softmax(n * rng.dirichlet(np.ones(n), 4000) @ elpd.T, axis=1).mean(axis=0)
    assert weights_of(elpd - 800, "pseudo-bma+") == pytest.approx(plain, abs=0.025)


def test_pseudo_bma_plus_is_seeded():
    elpd = grid(30, [-0.2, 0.3, 0.3], 1)
    first, again, other = (weights_of(elpd, "Pseudo_BMA+", seed=seed) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    assert first[1] == pytest.approx(first[2])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weights", ["stacking", "pseudo-bma+", "akaike"])
def test_huge_differences_do_not_overflow(weights):
    elpd = grid(2000, [0, 0], 1) * [[1], [1e200]]
    assert weights_of(elpd, weights).tolist() == [1, 0]


def test_akaike_and_equal_weights():
    results = [aic("a", 1e6), aic("b", 1e6 + 2 * np.log(3))]
    assert mc.compare(results).weights == pytest.approx({"a": 0.75, "b": 0.25})
    assert mc.compare(results, weights="equal").weights == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize(("errors", "expected"), [((1e-200, 2e-200), 0.8), ((0.0, 1.0), 1)])
def test_rmse_weights(errors, expected):
    table = mc.compare([aic(name, e, name="rmse") for name, e in zip("ab", errors, strict=True)])
    assert table.weights == pytest.approx({"a": expected, "b": 1 - expected})
    assert np.isnan(table["a"].elpd)


@pytest.mark.parametrize("weights", ["stacking", "pseudo-bma+", "rmse", "bayes"])
def test_weights_that_do_not_suit_the_criterion_are_refused(weights):
    with pytest.raises(mc.InputError, match="With AIC, choose from akaike, equal"):
        mc.compare([aic("a", 1.0), aic("b", 2.0)], weights=weights)
