"""Ranking and weighting models of the same data."""
