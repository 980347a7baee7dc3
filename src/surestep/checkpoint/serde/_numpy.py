"""numpy arrays and scalars."""

from math import prod
from typing import Any

import numpy
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from surestep.checkpoint.serde._standard import Form, from_base64, to_base64
from surestep.checkpoint.serde._text import Refused


def _split(value: Any) -> dict[str, Any]:
    array = numpy.asarray(value)
    dtype = array.dtype
    if dtype.kind in "OT":  # Objects and strings of any length: the buffer holds pointers.
        described, data = dtype.kind, array.ravel().tolist()
    else:
        described, data = dtype_to_descr(dtype), to_base64(array.tobytes())
    if described != "O" and (
        isinstance(data, str) and dtype.hasobject or _dtype(described) != dtype
    ):
        raise Refused(f"a numpy array of dtype {dtype}", "Convert it with astype() or tolist().")
    parts = {"dtype": described, "v": data}
    if isinstance(value, numpy.ndarray):
        parts["shape"] = list(array.shape)
    return parts


def _dtype(described: Any) -> Any:
    return descr_to_dtype(described)


def _join(dtype: Any, v: Any, shape: list[int] | None = None) -> Any:
    if isinstance(v, list):
        array = numpy.fromiter(v, object, len(v)).astype(_dtype(dtype))
    else:
        array = numpy.frombuffer(bytearray(from_base64(v)), _dtype(dtype), prod(shape or ()))
    return array[0] if shape is None else array.reshape(shape)


FORM = Form("numpy", _split, _join)


def handles(cls: type) -> bool:
    """Subclasses of ``ndarray``, such as masked arrays, hold more than their buffer."""
    return cls is numpy.ndarray or issubclass(cls, numpy.generic)
