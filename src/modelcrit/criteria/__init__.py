"""Array mathematics and result types. Nothing here knows a model."""
