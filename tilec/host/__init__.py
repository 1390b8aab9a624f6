"""Executes a schedule on this machine."""
