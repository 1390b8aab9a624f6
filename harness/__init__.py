"""What the tests and the benchmarks share: the outside cases, random models, and checked runs."""
