"""Reads a call's operands, has it described and planned, and runs or replays it. It knows no autograd."""
