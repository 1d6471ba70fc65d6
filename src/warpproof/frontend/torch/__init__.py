"""Runs PyTorch host code on symbolic tensors, as if on a GPU."""
