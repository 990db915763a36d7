"""Which of your models predicts best, and whether to trust that answer."""

import importlib
from typing import TYPE_CHECKING

from modelcrit import arrays, errors
from modelcrit.analysis.bayesian import BayesianAnalysis
from modelcrit.analysis.optimum import MaximumAPosteriori, MaximumLikelihood
from modelcrit.analysis.store import LoglikStore
from modelcrit.comparison.ranking import compare
from modelcrit.comparison.result import Comparison
from modelcrit.comparison.standing import Standing
from modelcrit.criteria.psis import PSIS, psis
from modelcrit.criteria.refitted import KFold, RepairedLOO
from modelcrit.criteria.results import DIC, LOO, WAIC, CriteriaTable, Criterion, PointwiseCriterion
from modelcrit.criteria.storage import load
from modelcrit.display.table import Table
from modelcrit.errors import InputError, ReliabilityWarning
from modelcrit.inference.optimise import Status
from modelcrit.inference.verdict import Convergence
from modelcrit.model import abilities
from modelcrit.model.abilities import Guarantees, Transform
from modelcrit.model.check import ModelCheck, check_model
from modelcrit.model.draws import Draws
from modelcrit.model.interface import IModel
from modelcrit.model.kinds import Kind
from modelcrit.model.observations import Observations
from modelcrit.model.parameter import Parameter

# These need much of SciPy, so they load on first use.
_LAZY = {
    "DistributionModel": "modelcrit.distributions.model",
    "fit_distributions": "modelcrit.distributions.screening",
}

if TYPE_CHECKING:
    from modelcrit.distributions.model import DistributionModel
    from modelcrit.distributions.screening import fit_distributions
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'modelcrit' has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name]), name)

    def __dir__():
        return __all__


__all__ = [
    "DIC",
    "LOO",
    "PSIS",
    "WAIC",
    "BayesianAnalysis",
    "Comparison",
    "Convergence",
    "CriteriaTable",
    "Criterion",
    "DistributionModel",
    "Draws",
    "Guarantees",
    "IModel",
    "InputError",
    "KFold",
    "Kind",
    "LoglikStore",
    "MaximumAPosteriori",
    "MaximumLikelihood",
    "ModelCheck",
    "Observations",
    "Parameter",
    "PointwiseCriterion",
    "ReliabilityWarning",
    "RepairedLOO",
    "Standing",
    "Status",
    "Table",
    "Transform",
    "abilities",
    "arrays",
    "check_model",
    "compare",
    "errors",
    "fit_distributions",
    "load",
    "psis",
]
