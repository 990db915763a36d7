"""Traces of a normal mean, built by hand in the container of the installed ArviZ."""

import arviz as az
import numpy as np
import xarray as xr
from scipy import stats

OLD_ARVIZ = az.__version__.startswith("0.")


def groups(shape=(5, 3), draws=400):
    """Exact posterior draws for data on a (site, year) grid, as a Dataset for each group."""
    rng = np.random.default_rng(0)
    coords = {"site": [f"s{i}" for i in range(shape[0])], "year": 2001 + np.arange(shape[1])}
    y = xr.DataArray(rng.normal(size=shape), coords, list(coords))
    samples = {"chain": np.arange(2), "draw": np.arange(draws)}
    mu = xr.DataArray(rng.normal(y.mean(), y.size**-0.5, (2, draws)), samples, list(samples))
    return {
        "posterior": xr.Dataset({"mu": mu}),
        "log_likelihood": xr.Dataset({"y": xr.apply_ufunc(stats.norm.logpdf, mu - y)}),
        "observed_data": xr.Dataset({"y": y}),
        "sample_stats": xr.Dataset({"diverging": mu > np.inf}),
    }


def container(datasets):
    return az.InferenceData(**datasets) if OLD_ARVIZ else xr.DataTree.from_dict(datasets)


def matrix(datasets):
    values = datasets["log_likelihood"]["y"].values
    return values.reshape(*values.shape[:2], -1)
