"""Numba kernels for a CPU. Numba is slow to import, so only the code that runs one imports it."""
