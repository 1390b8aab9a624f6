"""Prints a schedule as a folder of C that builds on its own."""
