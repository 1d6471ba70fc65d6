"""Executes a program for all of its threads at once."""
