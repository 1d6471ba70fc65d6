"""SPIR-V on real drivers."""
