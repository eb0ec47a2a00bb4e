"""When a kernel may use a tensor's address, and how to get such a tensor from one that is not plain memory.

A tensor is plain memory if torch itself runs its operations, its storage has an address and holds all its items, and
nothing is left to apply to them. Any other is asked, through torch's operations, for a plain one with the same
numbers, and is refused if it has none. So no subclass or transform needs to be known by name.
"""

from __future__ import annotations

from typing import Any

from .torch_internals import is_traced


def require_dense(torch: Any, value: Any, name: str) -> None:
    if value.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a nested one; pass its values and offsets")
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be a dense CPU or CUDA tensor, not {value.layout}")


def has_own_operations(torch: Any, value: Any) -> bool:
    """Whether its class decides what its numbers are, whatever its memory holds."""
    return type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def has_address(value: Any) -> bool:
    """The tensor's own `data_ptr` will not do: it adds the offset of a view to a null pointer."""
    try:
        return bool(value.untyped_storage().data_ptr()) or not value.numel()
    except RuntimeError:
        return False


def require_whole_storage(value: Any, name: str) -> None:
    """Not even torch can read a tensor whose storage was freed or shrunk, so this comes before any operation."""
    try:
        held = value.untyped_storage().nbytes()
        if value.is_contiguous():
            items = value.numel()
        else:
            items = 1 + sum([(length - 1) * step for length, step in zip(value.shape, value.stride())])
    except RuntimeError:  # it has no storage of its own to be too small
        return
    if value.numel() and held < (needed := (value.storage_offset() + items) * value.element_size()):
        raise ValueError(f"{name} needs {needed} bytes of storage, but has {held}: its storage was freed or resized")


def obstacle(torch: Any, value: Any, name: str) -> str | None:
    """What the tensor is, in words, unless it is plain memory."""
    if has_own_operations(torch, value):
        return f"a {type(value).__name__}, a subclass with operations of its own"
    require_whole_storage(value, name)
    if not has_address(value):
        return "a tensor with no memory of its own, such as a lazy zero or one inside vmap or a torch.func transform"
    if value.is_neg() or value.is_conj():
        return "a lazily negated or conjugated view"
    return None


def as_plain(torch: Any, value: Any, name: str) -> Any:
    """A plain view or copy of a tensor that has an `obstacle`."""
    plain, cause = value, None
    if has_own_operations(torch, value):
        # A subclass that only annotates a tensor, as PyG's Index does, drops its wrapper when the shape changes.
        try:
            plain = value.unsqueeze(0)
        except Exception as error:
            cause = error
        if has_own_operations(torch, plain):
            raise TypeError(
                f"{name} is a {type(value).__name__}, whose numbers are not plain memory; pass an ordinary tensor"
            ) from cause
        plain = plain[0]
    if obstacle(torch, plain, name):
        plain = plain.clone()
    if what := obstacle(torch, plain, name):
        raise TypeError(f"{name} is {what}; pass an ordinary tensor")
    return plain


def has_tangent(torch: Any, value: Any) -> bool:
    return torch.autograd.forward_ad.unpack_dual(value).tangent is not None


def _results_have_memory(torch: Any) -> bool:
    return not obstacle(torch, torch.empty(1, device="cpu"), "a result")


def runs_for_real(torch: Any, tensors: list[Any]) -> bool:
    """Whether a call can go straight to its kernels, although some mode or transform of torch is active."""
    if is_traced(torch) or not _results_have_memory(torch):
        return False
    return all(
        (has_own_operations(torch, each) or has_address(each)) and not has_tangent(torch, each) for each in tensors
    )


def require_real_execution(torch: Any) -> None:
    """A tracer would record that a result is allocated, and not the kernel that fills it."""
    remedy = "pass a tensor as x, and neither out nor stream"
    if is_traced(torch):
        raise RuntimeError(f"this call cannot be traced by torch.jit.trace, make_fx or torch.export; {remedy}")
    if not _results_have_memory(torch):
        raise RuntimeError(
            f"new tensors have no memory here, as under FakeTensorMode or a torch.func transform; {remedy}"
        )
