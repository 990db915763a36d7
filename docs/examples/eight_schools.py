"""Does coaching work differently in different schools? Pooled against hierarchical, in PyMC.

The data are the eight schools of Rubin (1981): each one's estimated effect, and its standard error.
"""

import pymc as pm

import modelcrit as mc
from modelcrit_pymc import from_pymc

SCHOOLS = {"school": list("ABCDEFGH")}
EFFECTS = [28.0, 8, -3, 7, -1, 1, 18, 12]
ERRORS = [15.0, 10, 16, 11, 9, 11, 10, 18]

with pm.Model(coords=SCHOOLS) as pooled:
    pm.Normal("effect", pm.Normal("mean", 0, 5), ERRORS, observed=EFFECTS, dims="school")

with pm.Model(coords=SCHOOLS) as hierarchical:
    spread = pm.HalfNormal("spread", 5) * pm.Normal("z", dims="school")
    pm.Normal("effect", pm.Normal("mean", 0, 5) + spread, ERRORS, observed=EFFECTS, dims="school")

if __name__ == "__main__":
    fits = {}
    for name, model in {"pooled": pooled, "hierarchical": hierarchical}.items():
        trace = pm.sample(model=model, chains=2, cores=1, random_seed=1, progressbar=False)
        fits[name] = from_pymc(trace, model, name=name)

    print(fits["pooled"].criteria("waic", "loo", "dic", "aic", "bic"))
    print(fits["hierarchical"].influence)
    print(mc.compare(fits))
