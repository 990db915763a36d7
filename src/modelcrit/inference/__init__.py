"""Optimiser, sampler, transforms and convergence diagnostics."""
