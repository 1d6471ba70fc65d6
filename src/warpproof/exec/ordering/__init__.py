"""Happens-before, and the log of accesses that it is asked about."""
