"""NumPy on arrays of a constant shape, in a ring's code. They are values in registers, and never on a heap.

`kinds` has their Numba types, `operations` says what NumPy's functions mean for them, `calls` gives those to Numba's
typing and lowering, and `rewrites` turns changes in place into new values.
"""
