"""Reads AMD's gfx942 assembly, and lowers it to `ir`."""
