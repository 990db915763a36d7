"""The default sampler: Metropolis-Hastings, guided by a mixture fitted to the posterior."""
