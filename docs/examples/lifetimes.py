"""Which distribution describes censored remission times, and does the drug lengthen them?

The data are weeks in remission from leukaemia, on 6-mercaptopurine or a placebo (Freireich et al.
1963, as shipped with lifelines). Twelve treated patients had not relapsed when last seen.
"""

from lifelines.datasets import load_leukemia

import modelcrit as mc

trial = load_leukemia()
arms = {
    name: mc.Observations(patients["t"], event=patients["status"])
    for name, patients in (("6-MP", trial[trial["Rx"] == 0]), ("placebo", trial[trial["Rx"] == 1]))
}

families = ["exponential", "weibull", "lognormal", "log-logistic"]
for name, weeks in arms.items():
    table = mc.fit_distributions(weeks, "repaired_looic", families=families, seed=1)
    print(f"\n{name}: {weeks}", table, sep="\n")
    print("\nMedian weeks in remission:", table.quantiles(0.5), sep="\n")
    print("\nThe chance of lasting beyond 26 weeks:", table.exceedance(26), sep="\n")

# Under an objective prior, a criterion is given only where the data certify it. The Weibull scale
# has no posterior mean, so there is a LOOIC but no DIC.
weibull = mc.BayesianAnalysis(mc.DistributionModel("weibull", arms["placebo"]), seed=1)
print(weibull.summary, weibull.criteria("looic", "dic"), sep="\n\n")
