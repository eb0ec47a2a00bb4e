"""The kernels of each operation, and the host code that shapes their launches."""
