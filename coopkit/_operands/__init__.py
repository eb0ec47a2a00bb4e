"""Operands between the API and the back ends: how the host describes them, and how staged code uses them."""
