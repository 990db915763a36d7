"""Cross-validation that goes back to the model: repaired LOO and K-fold."""
