"""From PTX text to `ir`."""
