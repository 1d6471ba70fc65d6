"""C++ host code: built with stand-ins for PyTorch and CUDA, and run in a process of its own."""
