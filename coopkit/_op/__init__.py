"""A call as one value, an `Op`, and the rules that a framework needs of it. They hold for every operation."""
