"""The libraries that coopkit is measured against. Each is optional, and is imported on first use."""
