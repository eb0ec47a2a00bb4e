"""DLPack's table of C functions, by which native code reads an array's layout."""

from __future__ import annotations

import ctypes

_CAPSULE_NAME = b"dlpack_exchange_api"
_MAJOR_VERSION = 1
_VIEW_WORD = 5  # of the table: its `dltensor_from_py_object_no_sync`


def exchange_entry(kind: type) -> int:
    """The address of the function that fills in a DLTensor for an array of this type, or 0 if there is none."""
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    try:
        table = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _CAPSULE_NAME)
    except ValueError:
        return 0
    if ctypes.c_uint32.from_address(table).value != _MAJOR_VERSION:
        return 0
    return ctypes.c_int64.from_address(table + 8 * _VIEW_WORD).value
