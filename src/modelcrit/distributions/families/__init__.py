"""The table of families, and the mathematics behind its entries."""
