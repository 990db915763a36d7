"""Small PyMC models, one for each way of building a likelihood or a constraint."""

import contextlib
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.mode import Mode

# PyMC's own graphs and rewrites, interpreted: the reference, without the cost of compiling it.
INTERPRETED = Mode(linker="py", optimizer="fast_run").excluding("fusion")

_rng = np.random.default_rng(0)
Y = _rng.normal(0.5, 1.2, 12)
X = _rng.normal(size=(12, 3))
ROWS = _rng.normal(size=(6, 3))
COUNTS = _rng.poisson(3, 12)
GROUP = np.arange(12) % 4
BUILDERS = {}


def entry(builder):
    BUILDERS[builder.__name__] = builder
    return builder


@contextlib.contextmanager
def model_block(**keywords):
    """`with pm.Model()`, without PyMC's warnings about imputation and the like."""
    with warnings.catch_warnings(action="ignore"), pm.Model(**keywords) as model:
        yield model


def build(name):
    with model_block() as model:
        BUILDERS[name]()
    return model


def sample(model, draws=100, chains=2, **keywords):
    """A short run of PyMC's own sampler, interpreted."""
    with warnings.catch_warnings(action="ignore"):
        return pm.sample(
            draws,
            tune=100,
            chains=chains,
            cores=1,
            model=model,
            random_seed=1,
            nuts_sampler="pymc",
            progressbar=False,
            compute_convergence_checks=False,
            compile_kwargs={"mode": INTERPRETED},
            **keywords,
        )


def as_trace(adapted, thetas):
    """A trace that holds nothing but these (chain, draw, p) values."""
    import arviz as az

    posterior, start = {}, 0
    for p in adapted.parameters:
        values = thetas[..., start : start + p.size].reshape(*thetas.shape[:2], *p.shape)
        dims = ["chain", "draw", *(f"{p.name}_dim_{i}" for i in range(len(p.shape)))]
        posterior[p.name] = (dims, values.astype(int) if p.discrete else values)
        start += p.size
    coords = {"chain": range(thetas.shape[0]), "draw": range(thetas.shape[1])}
    dataset = xr.Dataset(posterior, coords)
    if az.__version__.startswith("0."):
        return az.InferenceData(posterior=dataset)
    return xr.DataTree.from_dict({"posterior": dataset})


def scattered(adapted, shape=(2, 3), spread=0.5):
    """Valid values of theta near the model's initial point."""
    space = adapted.transform
    centre = space.to_free(np.concatenate([p.flat("initial") for p in adapted.parameters]))
    noise = np.random.default_rng(1).normal(0, spread, (*shape, space.n_free))
    return space.to_natural(centre + noise)


def location_and_scale():
    return pm.Normal("mu", 0, 3), pm.HalfNormal("sigma", 2)


@entry
def normal():
    pm.Normal("y", *location_and_scale(), observed=Y)


@entry
def logistic():
    slopes = pm.Normal("b", shape=3)
    pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Data("X", X) @ slopes, observed=Y > 0)


@entry
def hierarchical():
    mu, sigma = location_and_scale()
    effects = pm.Deterministic("effects", mu + sigma * pm.ZeroSumNormal("z", shape=4))
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=effects[GROUP], observed=pm.Data("seen", Y))


@entry
def several():
    mu, sigma = location_and_scale()
    x = pm.Normal("x", mu, sigma, observed=Y)
    pm.NegativeBinomial("y", mu=pt.exp(mu + 0.1 * x), alpha=sigma, observed=COUNTS)
    pm.Normal("constant", 0, 1, observed=[0.3, -0.2])


@entry
def matrix():
    pm.modelcontext(None).add_coords({"site": list("abcdef"), "year": [2001, 2002, 2003]})
    pm.Normal("y", pm.Normal("mu", dims="year"), observed=ROWS, dims=("site", "year"))


@entry
def multivariate():
    root, _, _ = pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("y", pm.Normal("mu", shape=3), chol=root, observed=ROWS)


@entry
def multinomial():
    counts = np.array([[1, 2, 3, 4], [4, 4, 1, 1], [0, 5, 5, 0]])
    pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(4)), observed=counts)


@entry
def softmax():
    pm.Categorical("y", logit_p=X @ pm.Normal("b", shape=(3, 4)), observed=GROUP)


@entry
def censored():
    latent = pm.Normal.dist(*location_and_scale())
    pm.Censored("y", latent, lower=-0.2, upper=1.5, observed=Y.clip(-0.2, 1.5))


@entry
def censored_counts():
    latent = pm.Poisson.dist(pm.Gamma("rate", 3, 1))
    pm.Censored("y", latent, lower=None, upper=4, observed=COUNTS.clip(max=4))


@entry
def truncated():
    latent = pm.Logistic.dist(*location_and_scale())
    pm.Truncated("y", latent, lower=-4, upper=5, observed=Y)


@entry
def mixture():
    ordered = pm.distributions.transforms.ordered
    means = pm.Normal("means", shape=2, transform=ordered, initval=[-1, 1])
    pm.NormalMixture("y", pm.Dirichlet("w", [2, 2]), means, 1, observed=Y)


@entry
def ordinal():
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", shape=3, transform=ordered, initval=[-1, 0, 1])
    pm.OrderedLogistic("y", eta=pm.Normal("b") * Y, cutpoints=cuts, observed=GROUP)


@entry
def hurdle():
    pm.HurdleGamma("y", pm.Beta("psi", 2, 2), pm.HalfNormal("a"), 1, observed=Y.clip(0))


@entry
def custom_logp():
    def logp(value, rate):
        return value * pt.log(rate) - rate - pt.gammaln(value + 1)

    pm.CustomDist("y", pm.Exponential("rate", 1), logp=logp, observed=COUNTS)


@entry
def custom_dist():
    def dist(mu, sigma, size):
        return pt.exp(pm.Normal.dist(mu, sigma, size=size))

    pm.CustomDist("y", *location_and_scale(), dist=dist, observed=np.exp(Y))


@entry
def dependent_bounds():
    a = pm.Exponential("a", 1)
    b = pm.Uniform("b", 0, a)
    pm.Normal("y", pm.TruncatedNormal("c", 0, 1, lower=b), a, observed=Y)


@entry
def varying_scale():
    pm.Normal("y", 0, 3 + pm.Normal("b", 0, 0.3) * X[:, 0], observed=Y)


@entry
def autoregressive():
    start = pm.Normal.dist(0, 2)
    pm.AR("y", pm.Normal("rho", shape=2), sigma=1, init_dist=start, observed=Y)


@entry
def marginal_gp():
    gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 2)))
    gp.marginal_likelihood("y", X[:, :1], Y, sigma=pm.HalfNormal("sigma"))


@entry
def scanned():
    level, _ = pytensor.scan(
        lambda y, last, rate: last + rate * (y - last),
        sequences=[pt.as_tensor(Y[:-1])],
        outputs_info=[pt.zeros((), "float64")],
        non_sequences=[pm.Beta("rate", 2, 2)],
    )
    pm.Normal("y", level, 1, observed=Y[1:])


@entry
def labelled():
    import pymc.dims as pmd

    pm.modelcontext(None).add_coords({"site": list("abcdef"), "year": [2001, 2002, 2003]})
    data = pmd.as_xtensor(ROWS, dims=("site", "year"))
    mean = pmd.Normal("trend", dims="year") + pmd.ZeroSumNormal(
        "offset", core_dims="site", dims="site"
    )
    pmd.Normal("y", mean, pmd.HalfNormal("sigma"), observed=data, dims=("site", "year"))
