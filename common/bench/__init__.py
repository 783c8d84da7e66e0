"""Timing kernels beside cuBLAS, and keeping the results."""
