"""A normal model of log y is the lognormal model of y, whatever the source of the fit."""

import numpy as np
import pytest
from scipy import stats

import modelcrit as mc
from tests.comparison.results import Normal, normal_scores

Z = 2 + 0.6 * normal_scores(40)
Y = np.exp(Z)
LOGGED = mc.Observations(Y, log_jacobian=-Z)
RNG = np.random.default_rng(0)
DRAWS = np.stack([RNG.normal(2, 0.09, (4, 500)), RNG.lognormal(-0.5, 0.1, (4, 500))], axis=-1)


class Lognormal(Normal):
    def pointwise_data_loglik(self, theta):
        return stats.lognorm.logpdf(self.z, theta[..., 1:], scale=np.exp(theta[..., :1]))


def assert_tied(fits, criterion):
    _, behind = mc.compare(fits, criterion).values()
    assert behind.delta < 1e-6
    assert not behind.se_delta > 1e-6


def test_the_logged_values_are_other_data():
    with pytest.raises(mc.InputError, match="log_jacobian"):
        mc.compare([mc.MaximumLikelihood(model) for model in (Normal(Z), Lognormal(Y))])


@pytest.mark.parametrize("criterion", ["looic", "waic"])
def test_an_array(criterion):
    loglik = Normal(Z).pointwise_data_loglik(DRAWS)
    logged = mc.BayesianAnalysis.from_loglik(loglik, observations=LOGGED)
    table = mc.compare({"log": logged, "raw": mc.BayesianAnalysis(Lognormal(Y), DRAWS)}, criterion)
    assert table["log"].estimate == pytest.approx(table["raw"].estimate, abs=1e-9)
    assert table.weights == pytest.approx({"log": 0.5, "raw": 0.5})


@pytest.mark.parametrize("criterion", ["looic", "waic", "dic", "aic", "bic"])
@pytest.mark.parametrize("source", ["model", "keyword", "stored"])
def test_a_hand_written_model(source, criterion):
    loglik = Normal(Z).pointwise_data_loglik(DRAWS) if source == "stored" else None
    model, given = (Normal(Z), LOGGED) if source == "keyword" else (Normal(Z, LOGGED), None)
    logged = mc.BayesianAnalysis(model, DRAWS, observations=given, loglik=loglik)
    assert_tied([logged, mc.BayesianAnalysis(Lognormal(Y), DRAWS)], criterion)


def test_groups_add_up_their_jacobians():
    fits = [mc.BayesianAnalysis(model, DRAWS) for model in (Normal(Z, LOGGED), Lognormal(Y))]
    assert_tied([fit.grouped(np.arange(40) % 20) for fit in fits], "looic")


def test_aic_has_its_closed_form():
    exact = 40 * (np.log(2 * np.pi * Z.var()) + 1) + 2 * Z.sum() + 4
    assert mc.MaximumLikelihood(Normal(Z, LOGGED)).aic.estimate == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("criterion", ["looic", "waic", "dic", "aic"])
def test_a_built_in_model(criterion):
    models = [
        mc.DistributionModel("normal", Z, prior="flat"),
        mc.DistributionModel("lognormal", Y, prior="flat"),
    ]
    fits = [
        mc.BayesianAnalysis(model, DRAWS, observations=data, assume_proper=True)
        for model, data in zip(models, (LOGGED, None), strict=True)
    ]
    assert_tied(fits, criterion)


def test_a_censored_value_needs_no_jacobian():
    event, limited = Y < 12, np.minimum(Y, 12)
    logs = mc.DistributionModel("normal", mc.Observations(np.log(limited), event=event))
    original = mc.Observations(limited, event=event, log_jacobian=-np.log(limited))
    plain = mc.DistributionModel("lognormal", mc.Observations(limited, event=event))
    fits = [mc.MaximumLikelihood(logs, observations=original), mc.MaximumLikelihood(plain)]
    assert_tied(fits, "aic")


@pytest.mark.filterwarnings("ignore::modelcrit.ReliabilityWarning")
def test_refits_keep_the_jacobian():
    z = np.append(Z[:-1], 8)
    y = np.exp(z)
    models = (Normal(z, mc.Observations(y, log_jacobian=-z)), Lognormal(y))
    fits = [mc.BayesianAnalysis(model, seed=1) for model in models]
    for results in ([f.repaired_looic for f in fits], [f.kfold(2, seed=1) for f in fits]):
        _, behind = mc.compare(results).values()
        assert behind.delta < 2  # Monte Carlo error; the Jacobian is 169
