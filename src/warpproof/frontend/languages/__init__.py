"""Stands in for the GPU under kernel languages other than Triton. `table` lists them."""
