import numpy as np
import pytest
from scipy import stats

import modelcrit as mc
from modelcrit.model.bounds_transform import BoundsTransform
from modelcrit.model.parameter import Layout


class Subclassed(mc.IModel):
    parameters = (
        mc.Parameter("beta", shape=2, prior=stats.Normal(mu=0, sigma=[1, 2])),
        mc.Parameter("nu", fixed=0, prior=stats.expon()),
        mc.Parameter("sigma", lower=0, prior=stats.halfnorm()),
    )

    def pointwise_data_loglik(self, theta):
        return stats.norm.logpdf([1.0, 2.0], theta[:2], theta[3])


class Structural:
    parameters = Subclassed.parameters
    pointwise_data_loglik = Subclassed.pointwise_data_loglik


def test_a_subclass_gets_the_derived_densities():
    model, theta = Subclassed(), np.array([0.5, 1.0, 0.0, 2.0])
    data = stats.norm.logpdf([1, 2], [0.5, 1], 2).sum()
    prior = stats.norm.logpdf([0.5, 1], 0, [1, 2]).sum() + stats.halfnorm.logpdf(2)
    assert model.data_loglik(theta) == pytest.approx(data)
    assert model.log_prior(theta) == pytest.approx(prior)
    assert model.log_posterior(theta) == pytest.approx(data + prior)
    assert model.log_posterior([0, 0, 0, -1]) == -np.inf


def test_two_members_make_a_model():
    assert isinstance(Structural(), mc.IModel)
    assert not isinstance(Structural(), Subclassed)
    assert not isinstance(object(), mc.IModel)
    assert mc.check_model(Structural())


@pytest.mark.parametrize(
    ("model", "message"), [(Subclassed, "is a class"), (np.zeros((4, 5)), "has no parameters")]
)
def test_what_is_no_model_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        mc.BayesianAnalysis(model)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lower": 1, "upper": 1}, "lower below upper"),
        ({"lower": 0, "initial": -1}, "within its bounds"),
        ({"fixed": True}, "value to hold it at"),
        ({"prior": stats.norm}, "parameters set"),
        ({"prior": stats.poisson(3)}, "logpdf"),
        ({"prior": stats.expon(), "upper": 0}, "no mass"),
        ({"prior": stats.norm(0, -1)}, "no mass"),
        ({"shape": 2, "lower": [0, 0, 0]}, "does not fit"),
    ],
)
def test_a_bad_parameter_is_refused(keywords, message):
    with pytest.raises(mc.InputError, match=message):
        mc.Parameter("a", **keywords)


def test_a_forgotten_comma_and_a_repeated_name_are_explained():
    with pytest.raises(mc.InputError, match="comma"):
        Layout(mc.Parameter("a"))
    with pytest.raises(mc.InputError, match="More than one"):
        Layout([mc.Parameter("a"), mc.Parameter("a")])


def test_the_default_transform_inverts_and_has_the_right_jacobian():
    layout = Layout(
        [
            mc.Parameter("a"),
            mc.Parameter("b", lower=2),
            mc.Parameter("c", fixed=7),
            mc.Parameter("d", upper=-1),
            mc.Parameter("e", lower=-3, upper=5, shape=2),
        ]
    )
    transform, free = BoundsTransform(layout), np.random.default_rng(0).normal(0, 2, (50, 5))
    theta = transform.to_natural(free)
    assert layout.contains(theta).all() and (theta[:, 2] == 7).all()
    np.testing.assert_allclose(transform.to_free(theta), free, atol=1e-10)
    slopes = (transform.to_natural(free + 1e-6) - transform.to_natural(free - 1e-6)) / 2e-6
    expected = np.log(np.abs(slopes[:, layout.free])).sum(axis=1)
    np.testing.assert_allclose(transform.log_jacobian(free), expected, atol=1e-6)
