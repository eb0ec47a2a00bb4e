"""Every private name of torch that coopkit uses. Any release may drop one, so each has a public way round."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def stream_reader(torch: Any) -> Callable[[int], int]:
    """Gives the handle of a device's current stream. The public way takes longer than a launch."""
    return getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
        lambda device: torch.cuda.current_stream(device).cuda_stream
    )


def eagerness_test(torch: Any) -> Callable[[], bool]:
    """Tells that no tracer, mode, transform or forward-mode derivative is active, so that a call may take shortcuts.

    Without the private names the answer is always no. That is slower and still right, since the long way is public.
    """
    forward_ad = torch.autograd.forward_ad
    try:
        is_tracing, has_transforms = torch._C._is_tracing, torch._C._are_functorch_transforms_active
        dispatch_modes, has_function_modes = (
            torch._C._len_torch_dispatch_stack,
            torch._C._is_torch_function_mode_enabled,
        )
        int(forward_ad._current_level)
    except AttributeError:
        return lambda: False
    return lambda: (
        not (
            dispatch_modes()
            or has_function_modes()
            or is_tracing()
            or has_transforms()
            or forward_ad._current_level >= 0
        )
    )


def assumption_maker(torch: Any) -> Callable[[Any], None]:
    """Tells `torch.compile` a fact about a size that depends on data. It reads an `assert` as such a fact too."""

    def assume(fact: Any) -> None:
        assert fact

    return getattr(torch, "_check", assume)
