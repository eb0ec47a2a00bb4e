"""Says what a value is where its code does not show it, as the loop of a power does not.

A label is a call of a function that returns its first argument, so it costs nothing once it is inlined.
Differentiation reads the code before that, and takes the label's word for it.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

_PREFIX = "coopkit_label_"
_DEFINITION = re.compile(rf'(?ms)^define linkonce_odr ([^\n]*@"{_PREFIX}[^\n]*\))[^\n]*\n.*?^}}')
_CALL = re.compile(rf'(call [^\n]*@"{_PREFIX}\w+"\(\S+) %"[^"]*"')


def labelled(builder: ir.IRBuilder, name: str, result: ir.Value, operands: Sequence[ir.Value]) -> ir.Value:
    """`result`, which is the function `name` of `operands`."""
    kinds = [each.type for each in (result, *operands)]
    symbol = _PREFIX + "_".join([name, *(re.sub(r"\W", "", str(kind)) for kind in kinds)])
    function = builder.module.globals.get(symbol)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(result.type, kinds), symbol)
        function.linkage = "linkonce_odr"
        function.attributes.add("alwaysinline")
        ir.IRBuilder(function.append_basic_block()).ret(function.args[0])
    return builder.call(function, [result, *operands])


def label_for(function: Any, signature: Any) -> str | None:
    """Numba's power of an integer is a loop, and its remainder a constant wherever it is 0."""
    if not isinstance(signature.return_type, types.Float):
        return None
    if function in (pow, operator.pow, operator.ipow):
        return "pow" if type(signature.args[1]) is types.Integer else None
    return "mod" if function in (operator.mod, operator.imod, np.remainder) else None


def label_of(callee: str) -> str | None:
    return callee.removeprefix(_PREFIX).partition("_")[0] if callee.startswith(_PREFIX) else None


def with_labels_kept(module: str) -> str:
    """The text of a module in which no label can be inlined, and the code of its value is dead."""
    return _CALL.sub(r"\1 undef", _DEFINITION.sub(r"declare \1", module))
