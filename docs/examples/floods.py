"""How large is the 100-year flow, when the early record tells only of the great years?

The data are the Nile's annual volumes at Aswan, 1871 to 1970, in 10^8 cubic metres (Cobb 1978;
public domain, as shipped with statsmodels). The river was gauged throughout. To show the record
types, we keep of the years before 1951 only what a chronicle might: the few above 1,240, roughly.
The flow dropped near 1898, so take the levels below as an exercise.
"""

from statsmodels.datasets import nile

import modelcrit as mc

flows = nile.load_pandas().data.astype({"year": int}).set_index("year")["volume"]
early, gauged = flows.loc[:1950], flows.loc[1951:]
great = early[early > 1240]

record = (
    mc.Observations(gauged, measure="continuous")
    + mc.Observations.intervals((0.9 * great).clip(lower=1240), 1.1 * great)
    + mc.Observations.threshold(1240, below=len(early) - len(great), labels=["1871-1950"])
)
print(record)

# Screen by maximum likelihood.
families = ["gev", "gumbel", "lognormal", "log-pearson-3", "generalised-logistic", "normal"]
screen = mc.fit_distributions(record, families=families)
print(screen, screen.entries[screen.best].summary, sep="\n\n")

# The threshold group holds most of the years, so leaving it out can move a posterior too far for
# importance sampling. repaired_looic works out any such term afresh.
fit = mc.BayesianAnalysis(mc.DistributionModel("gev", record), seed=1)
print(f"\nPareto k of the threshold group: {fit.influence['1871-1950'].pareto_k:.2f}")
print(fit.repaired_looic, fit.return_levels([10, 100, 1000]), sep="\n\n")

# The families fit about equally well and disagree in the tail, so average them.
table = mc.fit_distributions(record, "repaired_looic", families=families[:3], seed=1)
print(table, table.return_levels([10, 100, 1000]), table.exceedance(1400), sep="\n\n")
