"""Ordered mappings as lists of entries, so that users' text is never a JSON key."""

from collections.abc import Callable, Mapping
from typing import Any

type Document = dict[str, Any]


def encode_entries[T](
    mapping: Mapping[str, T], encode_value: Callable[[T], Any] = lambda value: value
) -> list[Document]:
    """Return a `name` and an encoded `value` for each item of `mapping`."""
    return [{"name": name, "value": encode_value(value)} for name, value in mapping.items()]


def decode_entries(
    entries: list[Document], decode_value: Callable[[Any], Any] = lambda value: value
) -> dict[str, Any]:
    """Invert `encode_entries`."""
    return {entry["name"]: decode_value(entry["value"]) for entry in entries}
