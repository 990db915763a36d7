"""Our batched evaluation against PyMC's own graphs, for every kind of model."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from modelcrit_pymc import PyMCModel
from numpy.testing import assert_allclose, assert_array_equal

import modelcrit as mc
from tests.pymc_adapter import zoo

every_model = pytest.mark.parametrize("name", zoo.BUILDERS)


@functools.cache
def pair(name):
    model = zoo.build(name)
    return model, PyMCModel(model)


@every_model
def test_pointwise_terms_are_those_of_compute_log_likelihood(name):
    adapted = pair(name)[1]
    thetas = zoo.scattered(adapted)
    model = zoo.build(name)
    model.rvs_to_initial_values.update(dict.fromkeys(model.free_RVs))  # PyMC refuses initval=
    theirs = pm.compute_log_likelihood(
        zoo.as_trace(adapted, thetas),
        model=model,
        extend_inferencedata=False,
        progressbar=False,
        compile_kwargs={"mode": zoo.INTERPRETED},
    )
    expected = np.concatenate(
        [theirs[v.name].values.reshape(2, 3, -1) for v in model.observed_RVs], -1
    )
    assert np.isfinite(expected).all()
    assert_allclose(adapted.pointwise_data_loglik(thetas), expected, rtol=1e-10, atol=1e-10)


@every_model
def test_prior_and_transform_give_the_density_that_pymc_samples(name):
    model, adapted = pair(name)
    space, thetas = adapted.transform, zoo.scattered(adapted, (3,))
    free = space.to_free(thetas)
    assert_allclose(space.to_natural(free), thetas, atol=1e-12)
    density = model.compile_fn(model.logp(), mode=zoo.INTERPRETED)
    ends = np.cumsum([np.prod(v.type.shape, dtype=int) for v in space.free])[:-1]
    for row, ours in zip(
        free, adapted.log_posterior(thetas) + space.log_jacobian(free), strict=True
    ):
        pieces = zip(model.value_vars, space.free, np.split(row, ends), strict=True)
        assert ours == pytest.approx(
            density({v.name: x.reshape(f.type.shape) for v, f, x in pieces}), rel=1e-10
        )


@every_model
def test_gradients_are_the_slopes_of_the_two_terms(name):
    adapted = pair(name)[1]
    space = adapted.transform
    free = space.to_free(zoo.scattered(adapted, ()))
    steps = 1e-6 * np.eye(space.n_free)
    for ours, term in zip(
        adapted.gradient(free), (adapted.data_loglik, adapted.log_prior), strict=True
    ):
        slope = (term(space.to_natural(free + steps)) - term(space.to_natural(free - steps))) / 2e-6
        assert_allclose(ours, slope, rtol=1e-5, atol=1e-6)


@every_model
def test_passes_check_model(name):
    report = mc.check_model(pair(name)[1])
    assert report, report.problems


@every_model
def test_survives_pickling(name):
    adapted = pair(name)[1]
    thetas = zoo.scattered(adapted)
    restored = pickle.loads(pickle.dumps(adapted))
    assert_array_equal(restored.log_posterior(thetas), adapted.log_posterior(thetas))
    assert_array_equal(restored.transform.to_free(thetas), adapted.transform.to_free(thetas))


@pytest.mark.parametrize("name", ["logistic", "multivariate", "scanned"])
def test_threads_may_share_a_model(name):
    adapted = PyMCModel(zoo.build(name))
    batches = zoo.scattered(adapted, (16, 20))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(adapted.pointwise_data_loglik, batches))
    assert_allclose(together, adapted.pointwise_data_loglik(batches), rtol=1e-13)
