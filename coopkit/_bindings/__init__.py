"""Makes the cooperative algorithms callable from users' own `@cuda.jit` kernels."""
