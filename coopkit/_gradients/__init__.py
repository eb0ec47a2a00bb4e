"""The backward pass of each operation, as further operations over rings that are derived from the user's."""
