"""What surrounds a schedule: the flags that asked for it, its figures and its file."""
