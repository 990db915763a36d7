"""The parts of the search for a maximum. `inference.optimise` puts them together."""
