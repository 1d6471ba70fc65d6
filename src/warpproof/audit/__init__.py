"""Checks each proof on random inputs, with an evaluator that shares nothing with the prover."""
