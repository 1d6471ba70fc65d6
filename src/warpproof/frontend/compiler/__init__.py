"""Stands in for the GPU under `torch.compile`, so that what it really generates is checked."""
