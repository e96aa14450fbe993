"""Give the kernels of a graph's replay the operators that launched them when it was captured."""
