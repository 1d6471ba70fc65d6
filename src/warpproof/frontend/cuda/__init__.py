"""From CUDA source to PTX."""
