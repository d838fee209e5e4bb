"""From a profile's bytes to columns: reading, repair, the perf tree, steps and the GPU."""
