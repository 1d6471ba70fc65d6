"""Assembles and validates SPIR-V, and runs compute shaders on Vulkan."""
