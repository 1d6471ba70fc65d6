"""Waves and their execution masks."""
