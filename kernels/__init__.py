"""The code that computes one tile, for the host and for the chip."""
