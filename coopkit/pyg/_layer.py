"""What the layers share: telling whether a call can be fused, and reading its sizes as PyG does."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.aggr import SumAggregation

from .._arrays.torch_internals import has_global_hooks, is_in_forward_mode
from ..torch._arguments import require_one_device
from ..torch._rings import FLOATS
from ._graph import Shape

_STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update")
_LINEAR_MAP = Linear.forward


def _is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout is torch.strided and (value.is_cuda or value.is_cpu)


def is_real(value: Any, *dimensions: int) -> bool:
    return _is_dense(value) and value.dtype in FLOATS and value.dim() in dimensions


def is_bare(linear: Any) -> bool:
    """Whether using its parameters does all that calling it would. A lazy one has a hook until its first call."""
    is_as_made = type(linear) is Linear and Linear.forward is _LINEAR_MAP and not _is_altered(linear)
    return is_as_made and type(linear.weight) in (torch.nn.Parameter, Tensor)


def _is_altered(module: Any) -> bool:
    hooks = module._forward_pre_hooks or module._forward_hooks or module._backward_pre_hooks or module._backward_hooks
    return bool(hooks) or "forward" in module.__dict__


def _replaces(layer: Any, name: str) -> bool:
    """PyG itself gives a layer its own `propagate` and `edge_updater`, which it takes from the class."""
    if name not in layer.__dict__:
        return False
    function = getattr(layer.__dict__[name], "__func__", layer)
    return not any(function is getattr(type(layer), each + name, None) for each in ("", "_orig_", "_jinja_"))


def is_autocast(x: Tensor) -> bool:
    return torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")


class Fusing:
    """Goes before a layer of PyG among the bases of a class, whose `forward` falls back on that layer's.

    Such a class states its `propagate_type`. PyG would look for it in the base's source, but tells classes by name.
    """

    _replaces_a_step = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        theirs = _pyg_class(cls)
        # PyG gives every class a `propagate` and an `edge_updater` of its own, but only once it has an instance.
        cls._replaces_a_step |= "propagate" in vars(cls) or "edge_updater" in vars(cls)
        cls._replaces_a_step |= any(getattr(cls, name) is not getattr(theirs, name) for name in _STEPS)
        if not cls._replaces_a_step:
            # PyG explains with the one that a class starts with, and the one that it makes for a base cannot do that.
            cls.propagate = MessagePassing.propagate  # type: ignore[attr-defined]

    def __prepare_scriptable__(self) -> Any:
        """TorchScript gets PyG's own layer, with the same parameters."""
        if Fusing not in type(self).__bases__:
            return self
        twin: Any = copy.copy(self)
        twin.__class__ = _pyg_class(type(self))
        twin._set_jittable_templates()
        return twin

    def _can_fuse(self: Any, edge_index: Any, *aggregations: type) -> bool:
        """Not if anything would look at the messages or change them, or needs operations of torch's own."""
        is_watched = (
            self._replaces_a_step
            or self._explain
            or self._propagate_forward_pre_hooks
            or self._propagate_forward_hooks
            or self._message_forward_pre_hooks
            or self._message_forward_hooks
            or self._aggregate_forward_pre_hooks
            or self._aggregate_forward_hooks
            or self._edge_update_forward_pre_hooks
            or self._edge_update_forward_hooks
            or any(name in self.__dict__ for name in _STEPS)
            or _replaces(self, "propagate")
            or _replaces(self, "edge_updater")
            or has_global_hooks(torch)
        )
        aggregation = self.aggr_module
        return (
            not is_watched
            and type(aggregation) in (aggregations or (SumAggregation,))
            and not _is_altered(aggregation)
            and self.node_dim in (0, -2)
            and _is_dense(edge_index)
            and not (torch.jit.is_tracing() or torch.onnx.is_in_onnx_export() or is_in_forward_mode(torch))
        )

    def _shape(self: Any, edge_index: Tensor, x: Any, size: Any, has_loops: bool) -> Shape | None:
        """`x` has the features of sources and of targets. None leaves the call to PyG, which may refuse it."""
        if not is_real(x[0], 2) or not (x[1] is None or is_real(x[1], 2)):
            return None
        if isinstance(edge_index, EdgeIndex) and (x[1] is None or size is not None):
            return None
        stated = self._check_input(edge_index, size)
        require_one_device(x[0], "x", edge_index, "edge_index")
        sources, source_row = x[0].shape[0], 0 if self.flow == "source_to_target" else 1
        targets = x[1].shape[0] if x[1] is not None else sources if stated[1] is None else stated[1]
        if (stated[0] is not None and stated[0] != sources) or (stated[1] is not None and stated[1] != targets):
            return None
        # Where messages flow backwards between two sets of nodes, PyG's own paths disagree about which set is which.
        return None if source_row and sources != targets else Shape(source_row, sources, targets, has_loops)


def _pyg_class(cls: type) -> type:
    return next(each for each in cls.__mro__ if issubclass(each, MessagePassing) and not issubclass(each, Fusing))
