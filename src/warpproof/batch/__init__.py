"""Checks many cases, on several processes or machines."""
