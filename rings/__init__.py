"""Ready-made rings. Each is a plain class; given no dtype, it takes the data's."""

from .affine import Affine, Matrix
from .arithmetic import LogSumExp, PlusTimes, Product
from .bits import BitsetRing, Boolean, XorAnd
from .stats import ArgMax, ArgMin, Count, Welford
from .top_k import TopK
from .tropical import Max, MaxMin, MaxPlus, Min, MinPlus
from .zipped import Zip

__all__ = [
    "Affine",
    "ArgMax",
    "ArgMin",
    "BitsetRing",
    "Boolean",
    "Count",
    "LogSumExp",
    "Matrix",
    "Max",
    "MaxMin",
    "MaxPlus",
    "Min",
    "MinPlus",
    "PlusTimes",
    "Product",
    "TopK",
    "Welford",
    "XorAnd",
    "Zip",
]
