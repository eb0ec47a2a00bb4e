"""The GPU back end: staged kernels built from the warp and block primitives, launched through the driver."""
