"""Runs PyTensor graphs on batches of draws with NumPy. Nothing here knows of models or criteria."""
