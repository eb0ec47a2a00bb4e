"""Every private name of torch that coopkit uses. Any release may drop one, so each has a public way round."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


def stream_reader(torch: Any) -> Callable[[int], int]:
    """Gives the handle of a device's current stream. The public way takes longer than a launch."""
    return getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
        lambda device: torch.cuda.current_stream(device).cuda_stream
    )


def public_allocator(torch: Any) -> Callable[..., Callable[[], Any]]:
    """From a shape, its strides, a dtype and a device to a maker of such tensors."""
    return lambda shape, steps, dtype, place: functools.partial(
        torch.empty_strided, shape, steps, dtype=dtype, device=place
    )


def allocator(torch: Any) -> Callable[..., Callable[[], Any]]:
    """The same, for when `eagerness_test` holds.

    The private functions, which compiled models call too, skip the dispatcher and take half the time.
    """
    public = public_allocator(torch)
    try:
        on_cpu, on_gpu = torch._C._dynamo.guards._empty_strided_cpu, torch._C._dynamo.guards._empty_strided_cuda
    except AttributeError:
        return public
    current_device = getattr(torch._C, "_cuda_getDevice", None) or torch.cuda.current_device
    has_one_gpu = functools.cache(lambda: torch.cuda.device_count() == 1)

    def private(shape: Any, strides: Any, dtype: Any, place: Any) -> Callable[[], Any]:
        if (index := place.index) is None or has_one_gpu():
            return functools.partial(on_cpu if index is None else on_gpu, shape, strides, dtype)
        # torch may count another device as current than the driver does.
        return lambda: (
            on_gpu(shape, strides, dtype) if current_device() == index else public(shape, strides, dtype, place)()
        )

    return private


def has_global_hooks(torch: Any) -> bool:
    """Whether some hook watches every module. Without the private name the answer is yes."""
    test = getattr(torch.nn.modules.module, "_has_any_global_hook", None)
    return test is None or bool(test())


def is_in_forward_mode(torch: Any) -> bool:
    """Whether tensors may have tangents. Without the private name the answer is yes."""
    return getattr(torch.autograd.forward_ad, "_current_level", 0) >= 0


def is_compiled() -> bool:
    """Whether Dynamo is tracing this code. It costs a warm call less than the public test, and needs no torch.

    A Dynamo that does not read the attribute below breaks its graph at the call, which is still right.
    """
    return False


is_compiled._torchdynamo_inline = lambda: True  # type: ignore[attr-defined]


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Nothing can be tracing before Dynamo has been imported, which takes a second."""
    return _disabled(function) if "torch._dynamo" in sys.modules else function


@functools.cache
def _disabled(function: Callable[..., Any]) -> Any:
    return sys.modules["torch"].compiler.disable(function)


def is_traced(torch: Any) -> bool:
    """Whether `torch.jit.trace`, `make_fx` or an export is recording this thread's operations."""
    if torch.jit.is_tracing():
        return True
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")  # slow to import, and loaded by whoever traces
    return proxies is not None and proxies.get_proxy_mode() is not None


def eagerness_test(torch: Any) -> Callable[[], bool]:
    """Tells that no tracer, dispatch mode, transform or forward-mode derivative is active, so shortcuts are safe.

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

    def is_eager() -> bool:
        if dispatch_modes() or is_tracing() or has_transforms() or forward_ad._current_level >= 0:
            return False
        # An export shows only as a function mode, but so does a harmless `torch.set_default_device`.
        return not (has_function_modes() and is_traced(torch))

    return is_eager


def export_test(torch: Any) -> Callable[[], bool]:
    """Tells an export from a compilation, or says yes to both, which makes a slower graph that is still right.

    In some releases the public function says yes inside `torch.compile` too.
    """
    if hasattr(torch.compiler, "_is_exporting_flag"):
        return lambda: torch.compiler._is_exporting_flag
    return torch.compiler.is_exporting


def assumption_maker(torch: Any) -> Callable[[Any], None]:
    """Tells `torch.compile` a fact about a size that depends on data. It reads an `assert` as such a fact too."""

    def assume(fact: Any) -> None:
        assert fact

    return getattr(torch, "_check", assume)


class AutogradParts(NamedTuple):
    """For an operator's own autograd kernel, which `torch.func` runs once for each transform, as it does torch's."""

    node: type  # an `autograd.Function` that leaves the transforms to the dispatcher
    allowing_nodes: Callable[[], Any]
    below_autograd: Callable[[], Any]
    below_node: Callable[[], Any]  # the same inside a node, where outer transforms must still see derivatives


def autograd_parts(torch: Any) -> AutogradParts | None:
    """The way round is `torch.library.register_autograd`, whose operators raise under `torch.func.grad`."""
    try:
        node, below_autograd = torch.autograd.function._SingleLevelFunction, torch._C._AutoDispatchBelowAutograd
        allowing_nodes = torch._functorch.utils.enable_single_level_autograd_function
        has_transforms = torch._C._are_functorch_transforms_active
        set_forward_mode = torch.autograd.forward_ad._set_fwd_grad_enabled
    except AttributeError:
        return None

    @contextlib.contextmanager
    def with_derivatives() -> Iterator[None]:
        with torch.enable_grad(), set_forward_mode(True), below_autograd():
            yield

    return AutogradParts(
        node, allowing_nodes, below_autograd, lambda: with_derivatives() if has_transforms() else below_autograd()
    )
