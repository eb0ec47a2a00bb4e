"""The plain API under the transforms of JAX. It is imported when a call first meets a tracer."""
