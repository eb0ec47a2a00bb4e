"""The loops of each operation, and the host code that cuts them into tasks."""
