"""Classes of blocks: those that do the same thing, to each array at an offset of their own."""
