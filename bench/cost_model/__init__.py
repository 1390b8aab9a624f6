"""How `kernels/cluster/cycles.toml` is made: `measure` simulates the `workloads`, and `fit` fits to what it stored."""
