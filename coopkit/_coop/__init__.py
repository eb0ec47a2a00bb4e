"""The cooperative algorithms, as staged code. Users' kernels and ours both call these."""
