"""Priors for the families, and what they certify."""
