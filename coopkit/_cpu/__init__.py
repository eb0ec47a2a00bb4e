"""The CPU back end: staged loops, compiled by Numba and run on a pool of threads."""
