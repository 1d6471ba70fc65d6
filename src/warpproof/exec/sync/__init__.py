"""Barriers and their kin, and the checks for what they fail to order."""
