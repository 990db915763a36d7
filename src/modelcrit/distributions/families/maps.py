"""Increasing maps from a family's values to those of a standard law."""

import attrs
import numpy as np

from modelcrit.distributions.families.laws import Law, bent
from modelcrit.distributions.families.special import Formula, Values, log_positive


@attrs.frozen
class Map:
    """y(x, *parameters), its inverse x(y, *parameters), and log dy/dx (x, y, *parameters)."""

    forward: Formula
    inverse: Formula
    log_slope: Formula


def through(law: Law, map_: Map, taking: int) -> Law:
    """The law of x, given that of y. The map takes the first parameters, and `law` the rest."""

    def logpdf(x: Values, *theta: Values) -> Values:
        y = map_.forward(x, *theta[:taking])
        return law.logpdf(y, *theta[taking:]) + map_.log_slope(x, y, *theta[:taking])

    def log_tail(upper: bool, x: Values, *theta: Values) -> Values:
        return law.log_tail(upper, map_.forward(x, *theta[:taking]), *theta[taking:])

    def quantile(below: Values, above: Values, *theta: Values) -> Values:
        return map_.inverse(law.quantile(below, above, *theta[taking:]), *theta[:taking])

    return Law(logpdf, log_tail, quantile)


def reparametrised(law: Law, convert: Formula) -> Law:
    """The same law in other parameters, which `convert` turns into its own."""
    return Law(
        lambda x, *theta: law.logpdf(x, *convert(*theta)),
        lambda upper, x, *theta: law.log_tail(upper, x, *convert(*theta)),
        lambda below, above, *theta: law.quantile(below, above, *convert(*theta)),
    )


LINEAR = Map(
    lambda x, location, scale: (x - location) / scale,
    lambda y, location, scale: location + scale * y,
    lambda x, y, location, scale: -np.log(scale),
)
RATE = Map(lambda x, rate: rate * x, lambda y, rate: y / rate, lambda x, y, rate: np.log(rate))
LOG = Map(log_positive, np.exp, lambda x, y: -y)
LOG10 = Map(
    lambda x: np.log10(np.maximum(x, 0)), lambda y: 10**y, lambda x, y: -np.log(x * np.log(10))
)
LOGIT = Map(
    lambda x: log_positive(x) - np.log1p(-np.minimum(x, 1)),
    lambda y: 1 / (1 + np.exp(-y)),
    lambda x, y: -np.log(x) - np.log1p(-x),
)
# y = log((x / scale)^power), with the scale given by its log.
LOG_POWER = Map(
    lambda x, power, log_scale: power * (log_positive(x) - log_scale),
    lambda y, power, log_scale: np.exp(log_scale + y / power),
    lambda x, y, power, log_scale: np.log(power) - np.log(x),
)
LOMAX = Map(
    lambda x, shape, scale: shape * np.log1p(np.maximum(x, 0) / scale),
    lambda y, shape, scale: scale * np.expm1(y / shape),
    lambda x, y, shape, scale: np.log(shape / scale) - y / shape,
)
# Hosking's map: a positive shape bounds x above, and a negative one below.
HOSKING = Map(
    lambda x, location, scale, shape: bent(
        lambda t: np.log1p(np.maximum(t, -1)), -shape, (x - location) / scale
    ),
    lambda y, location, scale, shape: location + scale * bent(np.expm1, -shape, y),
    lambda x, y, location, scale, shape: shape * y - np.log(scale),
)
