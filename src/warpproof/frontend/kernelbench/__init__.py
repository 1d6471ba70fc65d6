"""Reads and resizes files in KernelBench's convention."""
