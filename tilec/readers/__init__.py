"""A reader turns a file into a graph, and names the oracle that judges it."""
