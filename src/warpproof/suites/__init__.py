"""Runs tests and scripts that were written for a GPU, and proves the comparisons that they make."""
