"""Calls on Dask arrays, as graphs of the same calls on their chunks. It is imported when such an array is seen."""
