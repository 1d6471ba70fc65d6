"""Runs the body of an inner loop, a stretch of loads and float arithmetic, as one step."""
