"""From a loop to its tasks on threads, and replay."""
