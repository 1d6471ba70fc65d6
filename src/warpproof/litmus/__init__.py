"""Litmus tests: decides them under the memory model of Vulkan or of PTX."""
