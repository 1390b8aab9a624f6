"""How each chip's kernel cycles are found: `measure` simulates the `workloads`, and `fit` fits to what it stored."""
