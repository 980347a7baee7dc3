"""numpy arrays and scalars."""

from math import prod
from typing import Any

import numpy
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from surestep._storage.serializer.standard import Form, from_base64, to_base64
from surestep._storage.serializer.text import Refused

_USER_DEFINED = 2


def _split(value: Any) -> dict[str, Any]:
    array = numpy.asarray(value)
    dtype = array.dtype
    described: Any
    if dtype.kind == "O" or (dtype.kind == "T" and dtype == numpy.dtype("T")):
        described, data = dtype.kind, array.ravel().tolist()  # The buffer holds only pointers.
    elif not dtype.hasobject and dtype.isbuiltin != _USER_DEFINED:
        described, data = dtype_to_descr(dtype), to_base64(array.tobytes())
    else:
        raise Refused(f"a numpy array of dtype {dtype}", "Convert it with astype() or tolist().")
    parts = {"dtype": described, "v": data}
    if isinstance(value, numpy.ndarray):
        parts["shape"] = list(array.shape)
    return parts


def _join(dtype: Any, v: Any, shape: list[int] | None = None) -> Any:
    if isinstance(v, list):
        array = numpy.fromiter(v, object, len(v)).astype(descr_to_dtype(dtype))
    else:
        array = numpy.frombuffer(
            bytearray(from_base64(v)), descr_to_dtype(dtype), prod(shape or ())
        )
    return array[0] if shape is None else array.reshape(shape)


FORM = Form("numpy", _split, _join)


def handles(cls: type) -> bool:
    """Subclasses of ``ndarray``, such as masked arrays, hold more than their buffer."""
    return cls is numpy.ndarray or issubclass(cls, numpy.generic)
