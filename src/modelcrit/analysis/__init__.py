"""The analyses: they hold a model or a fit, and cache what is computed from it."""
