"""The test suite: one grid of cases for the CPU back end, the emulated kernels and a real GPU."""
