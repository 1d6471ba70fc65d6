"""The commands, as functions that return plain data. `warpproof.options` has their options."""
