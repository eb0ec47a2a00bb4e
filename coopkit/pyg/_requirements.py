"""Says what to install, before any other module of this package fails to import it."""

try:
    from torch_geometric import EdgeIndex  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"coopkit.pyg needs torch and PyTorch Geometric, which the extra coopkit[pyg] installs ({error})"
    ) from error
