"""Plans and runs many configurations."""
