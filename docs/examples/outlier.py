"""One gross outlier defeats PSIS. The repair recovers the exact answer, which here is known."""

import warnings

import numpy as np
from scipy import stats

import modelcrit as mc

ordinary = stats.norm.ppf((np.arange(29) + 0.5) / 29)
y = np.append(ordinary, 25)

fits = {
    "normal": mc.BayesianAnalysis(mc.DistributionModel("normal", y, prior="reference"), seed=1),
    "cauchy": mc.BayesianAnalysis(mc.DistributionModel("cauchy", y), seed=1),
}
with warnings.catch_warnings(action="ignore", category=mc.ReliabilityWarning):
    plain = fits["normal"].looic
print(plain.reason)

# Under the reference prior, a normal model's prediction is a Student t.
exact = stats.t(28, ordinary.mean(), ordinary.std(ddof=1) * np.sqrt(1 + 1 / 29)).logpdf(25)
repaired = fits["normal"].repaired_looic
print("\nThe outlier's log predictive density")
print(f"  exact     {exact:.3f}")
print(f"  PSIS      {plain.pointwise[-1]:.3f}")
print(f"  repaired  {repaired.pointwise[-1]:.3f} +/- {repaired.pointwise_mcse[-1]:.3f}")
print(f"  obtained by {repaired.method[-1]}\n")

print(mc.compare(fits, criterion="repaired_looic"), end="\n\n")
print(mc.compare({name: fit.kfold(5) for name, fit in fits.items()}))
