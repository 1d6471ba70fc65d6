"""Stands in for Triton's driver and autotuner."""
