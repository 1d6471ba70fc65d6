"""The PTX memory model, and its formats."""
