"""Chooses groups, tiles, memory levels and offsets, and writes them down as a Schedule."""
