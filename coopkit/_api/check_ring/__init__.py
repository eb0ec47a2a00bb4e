"""`check_ring`."""
