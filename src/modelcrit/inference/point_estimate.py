"""A maximum in natural units: the estimate, its covariance, and what is wrong with it, in words."""

import attrs
import numpy as np

from modelcrit.arrays import Array, BoolArray
from modelcrit.data.kinds import Kind
from modelcrit.errors import listing
from modelcrit.inference.model_objective import objective_of
from modelcrit.inference.optimise import Maximum, Status
from modelcrit.inference.optimiser.probes import (
    LEAST_GAIN,
    NEGLIGIBLE,
    ONE_SE_FALL,
    Cause,
    Finding,
    limit,
)
from modelcrit.model.density import Density


@attrs.frozen(eq=False)
class PointEstimate:
    """A `Maximum` as users see it.

    Attributes:
        theta, loglik: Where the search ended, and the data term there.
        jacobian: d theta / d free there, (p, n_free).
        covariance: NaN for the parameters that are on a bound or not identified.
        doubts, notes: As a `Criterion` has them.
    """

    maximum: Maximum
    status: Status
    theta: Array
    loglik: float
    jacobian: Array
    covariance: Array
    doubts: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def exists(self) -> bool:
        return self.status not in (Status.NO_MAXIMUM, Status.UNBOUNDED)


def describe(density: Density, maximum: Maximum) -> PointEstimate:
    point, evaluator = maximum.peak.point, density.evaluator
    subject = "posterior density" if density.prior else "likelihood"
    with np.errstate(all="ignore"):
        theta, jacobian = _linearised(density, point.free)
        root = jacobian @ point.basis
        covariance, status, doubts = root @ root.T, maximum.status, list[str]()
        involved = {cause: np.zeros(len(theta), bool) for cause in Cause}
        ends, at_bounds = theta.copy(), point.free.copy()
        for finding in maximum.peak.findings:
            moved, end = _involved(density, point.free, jacobian, finding)
            involved[Cause.RUNAWAY if finding.cause is Cause.NOISE else finding.cause] |= moved
            if finding.cause in (Cause.BOUND, Cause.RUNAWAY, Cause.NOISE):
                ends[moved] = end[moved]
            if finding.cause is Cause.BOUND:
                at_bounds += 40 * finding.direction / np.abs(finding.direction).max()
            covariance[moved], covariance[:, moved] = np.nan, np.nan
        if involved[Cause.FLAT].any() and not point.smooth:  # more may be redundant
            covariance[np.ix_(*[jacobian.any(axis=1)] * 2)] = np.nan
        if involved[Cause.BOUND].any():
            # Under a model's own transform, the other parameters move on the way there.
            others = density.transform.to_natural(at_bounds[None])[0]
            exact = np.where(involved[Cause.BOUND], ends, others)
            if -LEAST_GAIN < density.at_natural(exact[None])[0] - point.value < NEGLIGIBLE:
                theta = exact

    names = np.array(evaluator.layout.names)
    if maximum.peak.findings and point.value > -NEGLIGIBLE and _censored_one_way(density):
        status = Status.NO_MAXIMUM
        doubts.append(
            f"The {subject} has no maximum: every value is censored on the same side, so the data "
            "only bound the distribution. Add an observed value, or use a proper prior."
        )
    elif maximum.peak.findings:
        expected = evaluator.layout.named(evaluator.guarantees.on_bound)
        for cause in (Cause.BOUND, Cause.EDGE):
            involved[cause] &= ~expected
        for cause, which in involved.items():
            if which.any() and (maximum.peak.attained or cause in (Cause.RUNAWAY, Cause.SPIKE)):
                doubts.append(_doubt(cause, subject, names[which].tolist(), ends[which]))
    doubts += _search_doubts(density, maximum, subject) if maximum.peak.attained else []
    notes = _notes(maximum, subject) if maximum.peak.attained else ()
    loglik = float(evaluator.data_loglik(theta[None])[0])
    return PointEstimate(maximum, status, theta, loglik, jacobian, covariance, tuple(doubts), notes)


def _linearised(density: Density, free: Array) -> tuple[Array, Array]:
    steps = np.diag(1e-5 + 1e-8 * np.abs(free))
    ahead, behind = free + steps, free - steps
    thetas = density.transform.to_natural(np.concatenate([free[None], ahead, behind]))
    change = thetas[1 : 1 + len(free)] - thetas[1 + len(free) :]
    return thetas[0], change.T / (ahead - behind).diagonal()


def _involved(
    density: Density, free: Array, jacobian: Array, finding: Finding
) -> tuple[BoolArray, Array]:
    """The parameters that a finding concerns, and the values that they tend to."""
    objective, direction = objective_of(density), finding.direction
    step = direction / np.abs(direction).max()
    # Next to a bound the Jacobian may round to 0, so look from well inside as well.
    inside = np.where((direction != 0) & objective.logarithmic, 0, free)
    moved = (jacobian @ step != 0) | (_linearised(density, inside)[1] @ step != 0)
    ends = limit(objective.natural, free, direction)
    if finding.cause is Cause.BOUND and moved.sum() > 1:
        # In a simplex every element moves, but only some reach a bound.
        lower, upper = density.evaluator.layout.bounds(density.prior)
        reached = np.isclose([lower, upper, 0 * ends], ends, rtol=1e-14, atol=1e-100).any(axis=0)
        moved = moved & reached if (moved & reached).any() else moved
    if finding.cause is Cause.RUNAWAY and (moved & np.isinf(ends)).any():
        moved &= np.isinf(ends) | objective.logarithmic.all()
    return moved, np.where(np.abs(ends) < 1e-100, 0, ends)


def _censored_one_way(density: Density) -> bool:
    observations = density.evaluator.observations
    kinds = (Kind.RIGHT_CENSORED, Kind.LEFT_CENSORED)
    return observations is not None and any((observations.kind == kind).all() for kind in kinds)


def _doubt(cause: Cause, subject: str, names: list[str], ends: Array) -> str:
    at = listing([f"{name} = {end:.6g}" for name, end in zip(names, ends, strict=True)])
    theory = "where the theory behind AIC, BIC and standard errors does not hold"
    match cause:
        case Cause.BOUND:
            return (
                f"The optimum is on a bound ({at}), {theory}. Fix the parameter there with fixed=, "
                "or compare by LOOIC."
            )
        case Cause.EDGE:
            return (
                f"The optimum is on a bound set by the data, the edge of the support ({at}), "
                f"{theory}. Use profile intervals, and compare by LOOIC or K-fold."
            )
        case Cause.JUMP:
            return (
                f"The {subject} changes in jumps round its maximum ({at}), as at a sharp change "
                f"point, {theory}. Make the change gradual, or compare by LOOIC or K-fold."
            )
        case Cause.FLAT:
            return (
                f"The Hessian is singular: the data do not determine {listing(names)}, so the "
                "penalty may count too many parameters. Remove or fix what is redundant."
            )
        case Cause.RUNAWAY | Cause.NOISE:
            return (
                f"The {subject} has no maximum: it keeps rising towards {at}. That happens when the "
                "data favour a limiting model, or a predictor separates the outcomes. Fit that "
                "simpler model, or give a bound or a proper prior."
            )
        case Cause.SPIKE:
            return (
                f"The {subject} is unbounded, and no regular maximum was found: it rises without "
                f"limit near {at}. That happens when a scale shrinks to 0 on tied or exactly fitted "
                "values, or a density has a pole on a value. Bound or fix the parameter, or give "
                "rounded values as intervals."
            )


def _search_doubts(density: Density, maximum: Maximum, subject: str) -> list[str]:
    doubts = []
    if maximum.unresolved:
        doubts.append(
            f"The {subject} has more local maxima in {density.names(maximum.unresolved)} than could "
            "be searched, so a higher one may have been missed. Give narrower bounds."
        )
    if maximum.start_value > maximum.value + NEGLIGIBLE:
        doubts.append(
            f"The log {subject} is higher by {maximum.start_value - maximum.value:.3g} at the start, "
            "from which it rises to no regular maximum. Bound the parameters, or compare by LOOIC."
        )
    if not any(other.found(Cause.SPIKE, Cause.NOISE) for other in maximum.others):
        limits = [other.point.value for other in maximum.others if other.found(Cause.RUNAWAY)]
        if (excess := max(limits, default=-np.inf) - maximum.value) > ONE_SE_FALL:
            doubts.append(
                f"This is only a local maximum: the log {subject} is higher by {excess:.3g} as some "
                "parameters run off to infinity. Fit that limiting model, or give bounds."
            )
    if (scale := maximum.peak.near_spike) is not None:
        doubts.append(
            f"This maximum is close to a spike: {density.names([scale])} rests on a few values that "
            "lie close together. Bound it, or use fewer components."
        )
    return doubts


def _notes(maximum: Maximum, subject: str) -> tuple[str, ...]:
    notes, peak = [], maximum.peak
    if not peak.point.smooth and not peak.found(Cause.FLAT):
        notes.append(
            f"The {subject} is not smooth at its maximum, so the standard errors come from its "
            "curvature over a wider range, and are rough."
        )
    if any(other.point.value > peak.point.value + NEGLIGIBLE for other in maximum.others):
        notes.append(
            f"The {subject} is higher elsewhere, but has no regular maximum there. This is the "
            "best regular local maximum that was found."
        )
    elif any(
        not o.findings and o.point.value < peak.point.value - NEGLIGIBLE for o in maximum.others
    ):
        notes.append(
            f"The {subject} has several local maxima. This is the highest that was found; start= "
            "adds a search from a point of your own."
        )
    left = maximum.from_start
    if left is not None and not left.findings and left.point.value < peak.point.value - NEGLIGIBLE:
        notes.append(
            f"start= leads to a local maximum whose log {subject} is lower than this one's by "
            f"{peak.point.value - left.point.value:.3g}. To keep to that one, give bounds."
        )
    return tuple(notes)
