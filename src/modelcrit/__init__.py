"""Which of your models predicts best, and whether to trust that answer."""

from modelcrit.criteria.results import DIC, LOO, WAIC, CriteriaTable, Criterion, PointwiseCriterion
from modelcrit.display.table import Table
from modelcrit.errors import InputError, ReliabilityWarning
from modelcrit.model import abilities
from modelcrit.model.abilities import Guarantees, Transform
from modelcrit.model.draws import Draws
from modelcrit.model.interface import IModel
from modelcrit.model.observations import Kind, Observations
from modelcrit.model.parameter import Parameter

__all__ = [
    "DIC",
    "LOO",
    "WAIC",
    "CriteriaTable",
    "Criterion",
    "Draws",
    "Guarantees",
    "IModel",
    "InputError",
    "Kind",
    "Observations",
    "Parameter",
    "PointwiseCriterion",
    "ReliabilityWarning",
    "Table",
    "Transform",
    "abilities",
]
