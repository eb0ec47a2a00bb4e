"""The whole-array operations: argument checks, then the back end that the arrays call for."""
