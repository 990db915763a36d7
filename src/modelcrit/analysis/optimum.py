"""The maximum-likelihood estimate and the posterior mode, with AIC, AICc and BIC."""

from typing import Any, ClassVar

import attrs
import numpy as np

from modelcrit.analysis.base import Analysis, lazy
from modelcrit.arrays import Array, frozen
from modelcrit.criteria.penalised import penalised
from modelcrit.criteria.results import Criterion
from modelcrit.display.table import Table
from modelcrit.inference.density import Density
from modelcrit.inference.optimise import Maximum, Status, find_maximum
from modelcrit.model.evaluator import Evaluator
from modelcrit.model.interface import IModel
from modelcrit.model.observations import Observations


@attrs.frozen(eq=False, repr=False, slots=False)
class Optimum(Analysis):
    CRITERIA: ClassVar[tuple[str, ...]] = ("aic", "aicc", "bic")
    DEFAULT_CRITERIA: ClassVar[tuple[str, ...]] = CRITERIA
    WITH_PRIOR: ClassVar[bool]

    model: IModel
    sample_size: int | None = attrs.field(default=None, kw_only=True)
    observations: Observations | None = attrs.field(default=None, kw_only=True)
    name: str = attrs.field(default=None, kw_only=True)
    start: Any = attrs.field(default=None, kw_only=True)
    evaluator: Evaluator = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        evaluator = Evaluator(self.model, self.observations)
        name = self.name or evaluator.name
        vars(self).update(evaluator=evaluator, observations=evaluator.observations, name=name)

    @lazy
    def _density(self) -> Density:
        return Density(self.evaluator, prior=self.WITH_PRIOR, jacobian=False)

    @lazy
    def _maximum(self) -> Maximum:
        to_free = self._density.transform.to_free
        start = None if self.start is None else to_free(np.array([self.start], float))[0]
        return find_maximum(self._density, start)

    @property
    def status(self) -> Status:
        return self._maximum.status

    @property
    def n_free(self) -> int:
        return self._density.n_free

    @lazy
    def theta(self) -> Array:
        return frozen(self._density.transform.to_natural(self._maximum.free[None])[0])

    @lazy
    def loglik(self) -> float:
        return float(self.evaluator.data_loglik(self.theta[None])[0])

    @lazy
    def covariance(self) -> Array:
        free, steps = self._maximum.free, 1e-5 * np.eye(self.n_free)
        natural = self._density.transform.to_natural
        jacobian = (natural(free + steps) - natural(free - steps)) / 2e-5
        return frozen(jacobian.T @ self._maximum.covariance @ jacobian)

    @lazy
    def standard_errors(self) -> Array:
        return frozen(np.sqrt(self.covariance.diagonal()))

    @lazy
    def summary(self) -> Table:
        columns = {"estimate": self.theta, "se": self.standard_errors}
        return Table(self.name, self.evaluator.layout.names, columns)

    def _criterion(self, name: str) -> Criterion:
        loglik, size = self.loglik, self.sample_size or self.evaluator.sample_size or 0
        n_obs = self.evaluator.n_units
        fields = {"model": self.name, "n_obs": n_obs, "observations": self.observations}
        return penalised(name, loglik, self.n_free, size, **fields).announced()

    @lazy
    def aic(self) -> Criterion:
        return self._criterion("aic")

    @lazy
    def aicc(self) -> Criterion:
        return self._criterion("aicc")

    @lazy
    def bic(self) -> Criterion:
        return self._criterion("bic")


class MaximumLikelihood(Optimum):
    """The maximum of the data term."""

    WITH_PRIOR = False


class MaximumAPosteriori(Optimum):
    """The posterior mode in natural units."""

    WITH_PRIOR = True
