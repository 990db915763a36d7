"""Results go back to xarray with their labels."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import modelcrit as mc
from modelcrit_arviz import from_arviz, to_xarray
from tests.arviz_adapter.fits import OLD_ARVIZ, container, groups, matrix

TRACE = container(groups())


@pytest.fixture(scope="module")
def fit():
    return from_arviz(TRACE)


def test_a_flat_result_keeps_its_labels_and_totals(fit, tmp_path):
    to_xarray(fit).to_netcdf(tmp_path / "loo.nc")
    dataset = xr.load_dataset(tmp_path / "loo.nc")
    assert dataset["pareto_k"].sel(unit="s1, 2002") == fit.looic.pareto_k[4]
    assert (dataset.elpd, dataset.reliable) == (fit.looic.elpd, 1)
    assert set(to_xarray(fit.waic)) == {"pointwise", "pointwise_p"}


def test_dimensions_are_restored(fit):
    for like in (
        TRACE,
        TRACE.observed_data["y"],
        container({"observed_data": groups()["observed_data"]}),
    ):
        pointwise = to_xarray(fit.looic, like)["pointwise"]
        assert pointwise.dims == ("site", "year")
        assert pointwise.sel(site="s1", year=2002) == fit.looic.pointwise[4]
    with pytest.raises(mc.InputError, match="15 units"):
        to_xarray(fit.looic, TRACE.observed_data["y"][:2])


def test_missing_values_return_to_their_places():
    y = groups()["observed_data"]["y"].copy()
    y[1, 1] = np.nan
    observations = mc.Observations(y.values.ravel(), missing="omit")
    waic = mc.BayesianAnalysis.from_loglik(
        np.delete(matrix(groups()), 4, 2), observations=observations
    ).waic
    assert_array_equal(to_xarray(waic, y)["pointwise"].isnull(), y.isnull())


def test_a_comparison_lies_along_its_models(fit):
    worse = from_arviz(container(groups() | {"log_likelihood": groups()["log_likelihood"] - 1}))
    dataset = to_xarray(mc.compare({"a": fit, "b": worse}))
    assert float(dataset["delta"].sel(model="b")) == pytest.approx(30)


@pytest.mark.filterwarnings("ignore:support for DataArrays")
def test_arviz_plots_the_pareto_k(fit):
    plt.switch_backend("agg")
    dataset = to_xarray(fit, TRACE)
    az.plot_khat(dataset["pareto_k"] if OLD_ARVIZ else dataset, backend="matplotlib")
    assert_array_equal(plt.gcf().axes[0].collections[0].get_offsets()[:, 1], fit.looic.pareto_k)
    plt.close("all")
