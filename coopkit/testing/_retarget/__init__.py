"""Turns the LLVM IR of a CUDA kernel into host code that runs on the emulated machine."""
