"""The public whole-array functions, each beside the description of its operation."""
