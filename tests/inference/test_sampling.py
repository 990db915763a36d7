"""Which sampler is used, and what is refused."""

import numpy as np
import pytest
from scipy import stats

import modelcrit as mc
from modelcrit import Parameter as P
from modelcrit.inference.sampling import draw_posterior
from modelcrit.model.evaluator import Evaluator
from tests.inference.posteriors import ArrayModel, Model, normal_terms

Y = np.array([1.0, 2.0, 3.0, 50.0])
LAST = np.array([3])


def draw(model, **keywords):
    return draw_posterior(Evaluator(model), seed=1, chains=2, draws=500, **keywords)


class Mean(Model):
    """Its sampler gives the posterior mean every time, so that its use shows."""

    def __init__(self, y=Y):
        super().__init__(lambda mu: normal_terms(y, mu, 1), P("mu", lower=-100))
        self.y, self.observations = y, mc.Observations(y)

    def sample(self, *, seed, chains, draws, **ignored):
        return np.full((chains, draws, 1), self.y.mean())


class WithSubset(Mean):
    def subset(self, index):
        return WithSubset(self.y[index])


class WithHeldOut(Mean):
    def sample(self, *, seed, chains, draws, held_out=None):
        return mc.Draws(np.full((chains, draws, 1), np.delete(Y, held_out).mean()), divergences=3)


def with_sampler(sample):
    model = Mean()
    model.sample = sample
    return model


def test_the_models_own_sampler_is_used():
    assert (draw(Mean()).values == 14).all()


def test_refits_use_the_keyword_or_a_subset():
    assert (draw(WithSubset(), held_out=LAST).values == 2).all()
    refit = draw(WithHeldOut(), held_out=LAST)
    assert (refit.values == 2).all()
    assert refit.divergences == 3


def test_a_sampler_that_cannot_hold_out_is_passed_over():
    values = draw(Mean(), held_out=LAST).values
    assert (values.mean(), values.var()) == pytest.approx((2, 1 / 3), abs=0.08)


def test_none_asks_for_the_default_sampler():
    values = draw(with_sampler(lambda **_: None)).values
    assert (values.mean(), values.var()) == pytest.approx((14, 1 / 4), abs=0.08)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((2, 500, 3)), "3 values each"),
        (np.zeros(500), "shape"),
        (np.full((2, 500, 1), np.nan), "mu = nan"),
        (np.full((2, 500, 1), -200), "mu = -200"),
    ],
)
def test_invalid_draws_name_the_sampler(given, message):
    with pytest.raises(mc.InputError, match=f"Mean.sample gave invalid draws.*{message}"):
        draw(with_sampler(lambda **_: given))


def test_too_few_draws_get_a_note():
    assert "20 of the 1,000" in draw(with_sampler(lambda **_: np.zeros((2, 10, 1)))).notes[0]


def test_a_method_that_only_shares_the_name_is_explained():
    with pytest.raises(mc.InputError, match="rename it"):
        draw(with_sampler(lambda size: None))


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        (P("x", shape=51), "51 free parameters.*at most 50.*PyMC"),
        (P("k", discrete=True, prior=stats.poisson(3)), "discrete.* k. Sum them out"),
    ],
)
def test_what_cannot_be_sampled_is_refused_at_once(parameter, message):
    model = ArrayModel(lambda x: -(x**2), parameter)
    with pytest.raises(mc.InputError, match=message):
        draw(model)
    assert model.evaluations == 0


def test_no_free_parameters_give_constant_draws():
    draws = draw(Model(lambda mu: normal_terms(Y, mu, 1), P("mu", fixed=2.5)))
    assert np.array_equal(draws.values, np.full((2, 500, 1), 2.5))
    assert draws.independent
