"""The shortest code for a float minimum or maximum on each card. `scalars.extreme_of` says what they mean.

A ring is compiled once for all cards, in a form that the optimiser can prove facts about. These take its place last.
"""

from __future__ import annotations

from .labels import with_label_as_assembly

_FIRST_ARCH_WITH_NAN_EXTREMES = 80
# Takes the second operand if it wins or is NaN. Equal operands differ at most in the sign of a zero.
_IN_DOUBLE = (
    "{{ .reg .pred p, q; .reg .b32 low, high, unused, other; .reg .f64 chosen; "
    "setp.{wins}.f64 p, $2, $1; setp.nan.or.f64 p, $2, $2, p; setp.eq.f64 q, $1, $2; selp.f64 chosen, $2, $1, p; "
    "mov.b64 {{low, high}}, chosen; mov.b64 {{unused, other}}, $2; @q {signs}.b32 high, high, other; "
    "mov.b64 $0, {{low, high}}; }}"
)


def with_short_extremes(module: str, arch: int) -> str:
    for name, wins, signs in (("min", "lt", "or"), ("max", "gt", "and")):
        module = with_label_as_assembly(module, name, "double", _IN_DOUBLE.format(wins=wins, signs=signs), "=d,d,d")
        if arch >= _FIRST_ARCH_WITH_NAN_EXTREMES:
            module = with_label_as_assembly(module, name, "float", f"{name}.NaN.f32 $0, $1, $2;", "=f,f,f")
    return module
