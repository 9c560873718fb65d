"""The container of format 2: ArviZ's groups, a JSON document with its arrays, and a checksum."""

from functools import partial
from io import BufferedRandom
from typing import Any, BinaryIO

import h5py
import xarray as xr

from stanreg.serialization.checksum import append_checksum
from stanreg.serialization.netcdf import DeferredErrorFile, GroupWriter, read_variable
from stanreg.serialization.references import (
    DOCUMENT_GROUP,
    DocumentSerializer,
    deserialize_document,
)

FORMAT_VERSION = 2


def write_file(file: BufferedRandom, tree: xr.DataTree, document: dict[str, Any]) -> None:
    """Write the groups of `tree`, and `document`, to the empty `file`."""
    datasets = {name: node.to_dataset() for name, node in tree.children.items()}
    serializer = DocumentSerializer(
        {
            f"/{group}/{name}": dataset.variables[name].data
            for group, dataset in datasets.items()
            for name in dataset.data_vars
        }
    )
    text = serializer.serialize(document)
    output = DeferredErrorFile(file)
    try:
        with h5py.File(output, "w", track_order=True) as root:
            root.attrs["stanreg_format"] = FORMAT_VERSION
            for group, dataset in datasets.items():
                GroupWriter(root, group).write_dataset(dataset)
            writer = GroupWriter(root, DOCUMENT_GROUP)
            writer.group["document"] = text
            for name, parts in serializer.variables.items():
                writer.write_variable(name, parts)
    finally:
        output.raise_error()
    append_checksum(file)


def read_file(file: BinaryIO) -> tuple[int, dict[str, Any] | None]:
    """Return the format version and, for format 2, the document. Verify the checksum first."""
    with h5py.File(file, "r") as root:
        version = int(root.attrs["stanreg_format"])
        if version != FORMAT_VERSION:
            return version, None
        text = root[DOCUMENT_GROUP]["document"][()]
        return version, deserialize_document(text, partial(read_variable, root))
