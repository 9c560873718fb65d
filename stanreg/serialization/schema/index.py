"""The schema of a pandas index and of its labels."""

import datetime as dt
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from stanreg.serialization.schema.entries import Document


def encode_index(index: pd.Index) -> Document:
    """Return the document of `index`."""
    if isinstance(index, pd.MultiIndex):
        levels = [encode_index(index.get_level_values(level)) for level in range(index.nlevels)]
        return {"kind": "multi", "levels": levels}
    return _encode_index_values(index) | {"name": _encode_label(index.name)}


def decode_index(document: Document) -> pd.Index:
    """Invert `encode_index`."""
    if document["kind"] == "multi":
        return pd.MultiIndex.from_arrays([decode_index(level) for level in document["levels"]])
    index = _decode_index_values(document)
    index.name = _decode_label(document["name"])
    return index


def _encode_index_values(index: pd.Index) -> Document:
    match index:
        case pd.RangeIndex():
            return {"kind": "range", "start": index.start, "stop": index.stop, "step": index.step}
        case pd.DatetimeIndex():
            timezone = _get_timezone_name(index.tz)
            return {"kind": "datetime", "timezone": timezone, **_encode_ticks(index)}
        case pd.TimedeltaIndex():
            return {"kind": "timedelta", **_encode_ticks(index)}
        case pd.PeriodIndex():
            return {"kind": "period", "ordinals": index.asi8, "frequency": index.freqstr}
        case pd.CategoricalIndex():
            return {
                "kind": "categorical",
                "codes": index.codes,
                "categories": encode_index(index.categories),
                "is_ordered": index.ordered,
            }
        case pd.IntervalIndex():
            left, right = encode_index(index.left), encode_index(index.right)
            return {"kind": "interval", "left": left, "right": right, "closed": index.closed}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        return {"kind": "numeric", "values": index.to_numpy()}
    labels = [label if type(label) is str else _encode_label(label) for label in index.tolist()]
    return {"kind": "labels", "labels": labels, "dtype": _get_dtype_name(index.dtype)}


def _decode_index_values(document: Document) -> pd.Index:
    match document["kind"]:
        case "range":
            return pd.RangeIndex(document["start"], document["stop"], document["step"])
        case "datetime":
            index = pd.DatetimeIndex(document["ticks"].view(f"M8[{document['unit']}]"))
            if document["timezone"] is not None:
                index = index.tz_localize("UTC").tz_convert(document["timezone"])
            return pd.DatetimeIndex(index, freq=document["frequency"])
        case "timedelta":
            values = document["ticks"].view(f"m8[{document['unit']}]")
            return pd.TimedeltaIndex(values, freq=document["frequency"])
        case "period":
            return pd.PeriodIndex.from_ordinals(document["ordinals"], freq=document["frequency"])
        case "categorical":
            dtype = pd.CategoricalDtype(
                decode_index(document["categories"]), document["is_ordered"]
            )
            return pd.CategoricalIndex(pd.Categorical.from_codes(document["codes"], dtype=dtype))
        case "interval":
            left, right = decode_index(document["left"]), decode_index(document["right"])
            return pd.IntervalIndex.from_arrays(left, right, closed=document["closed"])
        case "numeric":
            return pd.Index(document["values"])
        case "labels":
            labels = [x if type(x) is str else _decode_label(x) for x in document["labels"]]
            return pd.Index(labels, dtype=document["dtype"], tupleize_cols=False)
    raise ValueError(f"unknown kind of index {document['kind']!r}")


def _encode_ticks(index: pd.DatetimeIndex | pd.TimedeltaIndex) -> Document:
    """Encode times. A frequency is omitted unless its name defines it, as with custom holidays."""
    try:
        is_named = pd.tseries.frequencies.to_offset(index.freqstr) == index.freq
    except ValueError:
        is_named = False
    frequency = index.freqstr if is_named else None
    return {"ticks": index.asi8, "unit": index.unit, "frequency": frequency}


def _get_timezone_name(timezone: dt.tzinfo | None) -> str | None:
    """Return the IANA name or the fixed offset. A zone with neither is stored as UTC."""
    try:
        name = pa.timestamp("s", timezone).tz
        pd.Timestamp(0, tz=name)
    except pa.ArrowException, ValueError, TypeError, LookupError:
        return "UTC"
    return name


def _get_dtype_name(dtype: Any) -> str:
    """Return the name of `dtype`, or "object" if pandas cannot parse that name."""
    try:
        pd.api.types.pandas_dtype(str(dtype))
    except TypeError, NotImplementedError:
        return "object"
    return str(dtype)


def _encode_label(label: Any) -> Any:
    """Encode one label. A label of an unlisted type is stored as its text."""
    if label is pd.NA or label is pd.NaT:
        return {"kind": "missing" if label is pd.NA else "missing_time"}
    match label:
        case np.datetime64():
            return _encode_label(pd.Timestamp(label))
        case np.timedelta64() | dt.timedelta():
            return {"kind": "timedelta", "value": pd.Timedelta(label).isoformat()}
        case np.generic():
            return _encode_label(label.item())
        case None | bool() | int() | float() | str():
            return label
        case tuple():
            return {"kind": "tuple", "value": [_encode_label(item) for item in label]}
        case dt.datetime():
            kind = "timestamp" if isinstance(label, pd.Timestamp) else "datetime"
            timezone = _get_timezone_name(label.tzinfo)
            return {"kind": kind, "value": label.isoformat(), "timezone": timezone}
        case dt.date():
            return {"kind": "date", "value": label.isoformat()}
        case dt.time():
            return {"kind": "time", "value": label.isoformat()}
        case pd.Period():
            return {"kind": "period", "value": label.ordinal, "frequency": label.freqstr}
        case Decimal():
            return {"kind": "decimal", "value": str(label)}
        case UUID():
            return {"kind": "uuid", "value": str(label)}
        case bytes():
            return {"kind": "bytes", "value": label.hex()}
    return str(label)


def _decode_label(label: Any) -> Any:
    match label:
        case None | bool() | int() | float() | str():
            return label
        case {"kind": "missing"}:
            return pd.NA
        case {"kind": "missing_time"}:
            return pd.NaT
        case {"kind": "tuple", "value": items}:
            return tuple(map(_decode_label, items))
        case {"kind": "timestamp" | "datetime" as kind, "value": text, "timezone": timezone}:
            time = pd.Timestamp(text) if timezone is None else pd.Timestamp(text, tz=timezone)
            return time if kind == "timestamp" else time.to_pydatetime()
        case {"kind": "period", "value": ordinal, "frequency": frequency}:
            return pd.Period(ordinal=ordinal, freq=frequency)
    parsers: dict[str, Any] = {
        "timedelta": pd.Timedelta,
        "date": dt.date.fromisoformat,
        "time": dt.time.fromisoformat,
        "decimal": Decimal,
        "uuid": UUID,
        "bytes": bytes.fromhex,
    }
    return parsers[label["kind"]](label["value"])
