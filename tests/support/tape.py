"""The gradient of the sequential loop, from a tape of its Python arithmetic. It shares nothing with the library."""

import itertools
import math
import operator

import numpy as np

_ages = itertools.count()


def _value(number):
    return number.value if isinstance(number, Taped) else number


def _binary(function, slopes, swap=False):
    def method(self, other):
        a, b = (other, self) if swap else (self, other)
        return Taped(function(_value(a), _value(b)), zip((a, b), slopes(_value(a), _value(b))))

    return method


def _comparison(function):
    return lambda self, other: function(self.value, _value(other))


class Taped:
    """A float that remembers what it was made of. NumPy's ufuncs call the methods of their names."""

    __array_priority__ = 1

    def __init__(self, value, parents=()):
        self.value, self.age, self.cotangent = float(value), next(_ages), 0.0
        self.parents = [pair for pair in parents if isinstance(pair[0], Taped)]

    __add__ = __radd__ = _binary(operator.add, lambda a, b: (1, 1))
    __mul__ = __rmul__ = _binary(operator.mul, lambda a, b: (b, a))
    __sub__, __rsub__ = (_binary(operator.sub, lambda a, b: (1, -1), swap) for swap in (False, True))
    __truediv__, __rtruediv__ = (
        _binary(operator.truediv, lambda a, b: (1 / b, -a / b**2), swap) for swap in (False, True)
    )
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))

    def __neg__(self):
        return 0 - self

    def sqrt(self):
        return Taped(math.sqrt(self.value), [(self, 0.5 / math.sqrt(self.value))])

    def log(self):
        return Taped(math.log(self.value), [(self, 1 / self.value)])

    def exp(self):
        return Taped(math.exp(self.value), [(self, math.exp(self.value))])


def taped(array):
    return np.vectorize(Taped, otypes=[object])(np.asarray(array, np.float64))


def pull_back(pairs):
    """From pairs of a result and its cotangent, fills in the cotangent of all that they were made of."""
    unseen, found = [], {}
    for result, cotangent in pairs:
        if isinstance(result, Taped):
            result.cotangent += float(cotangent)
            unseen.append(result)
    while unseen:
        if (node := unseen.pop()).age not in found:
            found[node.age] = node
            unseen += [parent for parent, _ in node.parents]
    for age in sorted(found, reverse=True):
        for parent, slope in found[age].parents if found[age].cotangent else ():
            parent.cotangent += found[age].cotangent * slope


def cotangents_of(nodes):
    return np.vectorize(lambda node: node.cotangent, otypes=[float])(nodes)
