"""The values of numpy, pandas, pydantic, dateutil, pytz and pendulum.

Their classes are known by name, so a library is imported only to load one of its own values.
"""

from datetime import UTC
from importlib import import_module
from math import prod
from typing import Any
from zoneinfo import ZoneInfo

from surestep._storage.serializer.base import Form, Parts, Unstorable, inherits, one_part
from surestep._storage.serializer.standard import from_base64, storable_zone, to_base64, zone_key

_USER_DEFINED_DTYPE = 2


def form_of(cls: type) -> Form | None:
    package = cls.__module__.partition(".")[0]
    if package == "numpy" and inherits(cls, "numpy", "generic"):
        return FORMS["numpy.ndarray"]
    if package == "pandas":
        for name in ("MultiIndex", "RangeIndex", "Index", "Categorical", "ExtensionArray"):
            if inherits(cls, "pandas", name):
                return FORMS[f"pandas.{name}"]
    if package in ("pydantic", "pydantic_core") and cls.__name__.endswith(("Url", "Dsn")):
        return None if issubclass(cls, str) else FORMS["pydantic.AnyUrl"]
    if package == "pytz" and getattr(cls, "zone", None):
        return FORMS["pytz.BaseTzInfo"]
    if cls.__module__.startswith("pydantic.v1."):
        package = "pydantic.v1"
    return FORMS.get(f"{package}.{cls.__name__}")


def _split_numpy(value: Any) -> Parts:
    import numpy
    from numpy.lib.format import dtype_to_descr

    array = numpy.asarray(value)
    dtype = array.dtype
    parts: Parts
    if dtype.kind == "O" or (dtype.kind == "T" and dtype == numpy.dtype("T")):
        parts = {"dtype": dtype.kind, "v": array.ravel().tolist()}  # The buffer holds pointers.
    elif not dtype.hasobject and dtype.isbuiltin != _USER_DEFINED_DTYPE:
        parts = {"dtype": dtype_to_descr(dtype), "v": to_base64(array.tobytes())}
    else:
        raise Unstorable(f"a numpy array of dtype {dtype}", "Convert it with astype() or tolist().")
    if isinstance(value, numpy.ndarray):
        parts["shape"] = list(array.shape)
    return parts


def _join_numpy(dtype: Any, v: Any, shape: list[int] | None = None) -> Any:
    import numpy
    from numpy.lib.format import descr_to_dtype

    if isinstance(v, list):
        array = numpy.fromiter(v, object, len(v)).astype(descr_to_dtype(dtype))
    else:
        buffer = bytearray(from_base64(v))
        array = numpy.frombuffer(buffer, descr_to_dtype(dtype), prod(shape or ()))
    return array[0] if shape is None else array.reshape(shape)


def _pandas() -> Any:
    return import_module("pandas")


def _column(holder: Any) -> Any:
    """Return the values of a series or index, as an array of numpy's or of pandas' own."""
    is_numpy = type(holder.dtype).__module__.startswith("numpy")
    return holder.to_numpy() if is_numpy else holder.array


def _split_frame(frame: Any) -> Parts:
    columns = [_column(series) for _, series in frame.items()]
    return {"columns": frame.columns, "index": frame.index, "v": columns, "attrs": frame.attrs}


def _join_frame(columns: Any, index: Any, v: list[Any], attrs: Parts) -> Any:
    # Build the columns by position, since labels may repeat. Without a dtype, pandas would guess.
    series = {i: _pandas().Series(column, dtype=column.dtype) for i, column in enumerate(v)}
    frame = _pandas().DataFrame(series, index=range(len(index)))
    frame.columns, frame.index, frame.attrs = columns, index, attrs
    return frame


def _split_series(series: Any) -> Parts:
    return {"name": series.name, "index": series.index, "v": _column(series), "attrs": series.attrs}


def _join_series(name: Any, index: Any, v: Any, attrs: Parts) -> Any:
    series = _pandas().Series(v, index=index, dtype=v.dtype, name=name)
    series.attrs = attrs
    return series


def _split_index(index: Any) -> Parts:
    parts = {"name": index.name, "v": _column(index)}
    # Frequencies with calendars of their own cannot be made again from their names.
    if index.dtype.kind in "mM" and index.freq and not getattr(index.freq, "holidays", None):
        parts["freq"] = index.freqstr
    return parts


def _join_index(name: Any, v: Any, freq: str | None = None) -> Any:
    index = _pandas().Index(v, dtype=v.dtype, name=name, tupleize_cols=False)
    try:
        return type(index)(index, freq=freq) if freq else index
    except ValueError:  # pandas has renamed the frequency, and the times are right without it.
        return index


def _split_extension_array(array: Any) -> Parts:
    dtype = array.dtype
    if getattr(dtype, "tz", None) is not None:
        return {"v": array.tz_convert(None).to_numpy(), "zone": dtype.tz}
    name = str(dtype)
    if name == "string":
        name = f"string[{dtype.storage}]"
    try:
        is_known = _pandas().api.types.pandas_dtype(name) == dtype
    except (TypeError, NotImplementedError):
        is_known = False
    if not is_known:
        raise Unstorable(f"pandas data of dtype {dtype}", "Convert it with astype().")
    return {"v": array.tolist(), "dtype": name}


def _join_extension_array(v: Any, dtype: str | None = None, zone: Any = None) -> Any:
    array = _pandas().array(v, dtype=dtype)
    return array if zone is None else array.tz_localize(UTC).tz_convert(zone)


def _split_timestamp(stamp: Any) -> Parts:
    # A timestamp, unlike a datetime, follows a pytz zone's rules in arithmetic.
    zone = stamp.tzinfo if hasattr(stamp.tzinfo, "zone") else storable_zone(stamp)
    return {"v": str(stamp.to_datetime64()), "zone": zone}


def _join_timestamp(v: str, zone: Any) -> Any:
    stamp = _pandas().Timestamp(import_module("numpy").datetime64(v))
    return stamp if zone is None else stamp.tz_localize(UTC).tz_convert(zone)


def _join_url(v: str, type: str) -> Any:
    core, networks = import_module("pydantic_core"), import_module("pydantic.networks")

    if not type.endswith(("Url", "Dsn")):
        raise ValueError(f"{type} is not a kind of URL")
    cls = vars(core if type in ("Url", "MultiHostUrl") else networks)[type]
    url = cls(v)
    # A field may have been told not to add the "/" that a URL with no path is given.
    return url if str(url) == v else cls(core.Url(v, preserve_empty_path=True))


def _split_dateutil_zone(zone: Any) -> str:
    if key := zone_key(zone):
        return key
    raise Unstorable(f"the time zone {zone!r}", "Make it from the zone's name.")


def _join_dateutil_zone(key: str) -> Any:
    # gettz() would open any path, so zoneinfo first checks that this is a zone's name.
    return import_module("dateutil.tz").gettz(ZoneInfo(key).key)


def _by_arguments(tag: str, module: str, name: str, split: Any) -> Form:
    """The form of a class whose constructor takes what ``split`` lists."""
    return one_part(tag, split, lambda v: getattr(import_module(module), name)(*v))


def _secret(tag: str, module: str, name: str) -> Form:
    return one_part(
        tag, lambda s: s.get_secret_value(), lambda v: getattr(import_module(module), name)(v)
    )


FORMS: dict[str, Form] = {
    "numpy.ndarray": Form("numpy", _split_numpy, _join_numpy),
    "pandas.DataFrame": Form("pandas.frame", _split_frame, _join_frame),
    "pandas.Series": Form("pandas.series", _split_series, _join_series),
    "pandas.Index": Form("pandas.index", _split_index, _join_index),
    "pandas.RangeIndex": Form(
        "pandas.rangeindex",
        lambda index: {"name": index.name, "v": range(index.start, index.stop, index.step)},
        lambda name, v: _pandas().RangeIndex.from_range(v, name),
    ),
    "pandas.MultiIndex": Form(
        "pandas.multiindex",
        lambda index: {"names": [*index.names], "levels": [*index.levels], "v": [*index.codes]},
        lambda names, levels, v: _pandas().MultiIndex(levels, v, names=names),
    ),
    "pandas.Categorical": Form(
        "pandas.categorical",
        lambda array: {"v": array.codes, "categories": array.categories, "ordered": array.ordered},
        lambda v, categories, ordered: _pandas().Categorical.from_codes(v, categories, ordered),
    ),
    "pandas.ExtensionArray": Form("pandas.array", _split_extension_array, _join_extension_array),
    "pandas.Timestamp": Form("pandas.timestamp", _split_timestamp, _join_timestamp),
    "pandas.Timedelta": _by_arguments(
        "pandas.timedelta", "pandas", "Timedelta", lambda delta: [delta.to_timedelta64()]
    ),
    "pandas.Interval": _by_arguments(
        "pandas.interval", "pandas", "Interval", lambda span: [span.left, span.right, span.closed]
    ),
    "pandas.Period": one_part(
        "pandas.period",
        lambda period: [period.ordinal, period.freqstr],
        lambda v: _pandas().Period(ordinal=v[0], freq=v[1]),
    ),
    "pandas.NaTType": one_part("pandas.nat", lambda value: None, lambda v: _pandas().NaT),
    "pandas.NAType": one_part("pandas.na", lambda value: None, lambda v: _pandas().NA),
    "pydantic.AnyUrl": Form("url", lambda u: {"v": str(u), "type": type(u).__name__}, _join_url),
    "pydantic.Secret": _secret("secret", "pydantic", "Secret"),
    "pydantic.SecretStr": _secret("secretstr", "pydantic", "SecretStr"),
    "pydantic.SecretBytes": _secret("secretbytes", "pydantic", "SecretBytes"),
    "pydantic.v1.SecretStr": _secret("secretstr.v1", "pydantic.v1", "SecretStr"),
    "pydantic.v1.SecretBytes": _secret("secretbytes.v1", "pydantic.v1", "SecretBytes"),
    "pydantic.NameEmail": _by_arguments(
        "nameemail", "pydantic", "NameEmail", lambda address: [address.name, address.email]
    ),
    "pydantic_core.TzInfo": one_part(
        "tzinfo",
        lambda zone: zone.utcoffset(None).total_seconds(),
        lambda v: import_module("pydantic_core").TzInfo(v),
    ),
    "dateutil.tzfile": one_part("dateutil.zone", _split_dateutil_zone, _join_dateutil_zone),
    "pytz.BaseTzInfo": one_part(
        "pytz.zone", lambda zone: zone.zone, lambda v: import_module("pytz").timezone(v)
    ),
    "pendulum.Timezone": one_part(
        "pendulum.zone", zone_key, lambda v: import_module("pendulum").timezone(v)
    ),
    "pendulum.FixedTimezone": _by_arguments(
        "pendulum.offset", "pendulum", "FixedTimezone", lambda zone: [zone.offset, zone.name]
    ),
    "pendulum.Interval": _by_arguments(
        "pendulum.interval", "pendulum", "Interval", lambda span: [span.start, span.end]
    ),
}
