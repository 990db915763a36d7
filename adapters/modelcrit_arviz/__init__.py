"""WAIC and LOO from any sampler's ArviZ output, and results back to xarray."""

from modelcrit_arviz.export import to_xarray
from modelcrit_arviz.reading import from_arviz

__all__ = ["from_arviz", "to_xarray"]
