"""The plain API under torch. `_api/handover.py` sends calls to `eager` and to `compiled`."""
