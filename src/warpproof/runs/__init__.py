"""Runs a subject on concrete values."""
