"""A swarm on one machine, for the demo, the library, tests and benchmarks."""
