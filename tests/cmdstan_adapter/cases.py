"""Data for the programs in programs/."""

import numpy as np


def conjugate_data(y, *, keep=False, **switches):
    """For conjugate.stan. With `keep`, the data have a vector of ones for `keep="keep"`."""
    n_keep = len(y) if keep else 0
    prior = {"m": 0.0, "k": 0.01, "a": 1.0, "b": 1.0}
    plain = {"edge": 0, "standardise": 0, "centre_prior": 0, "effects": 0}
    limits = {"model_limit": np.inf, "quantities_limit": np.inf}
    data = {"N": len(y), "y": y, "n_keep": n_keep, "keep": np.ones(n_keep, dtype=int)}
    return data | prior | plain | limits | switches
