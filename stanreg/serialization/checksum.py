"""A CRC-32 of a whole file, in a trailer that HDF5 ignores and that is read without HDF5."""

import os
import zlib
from typing import BinaryIO

_MARKER = b"stanreg-crc32="
_TRAILER_SIZE = len(_MARKER) + 8
_BLOCK_SIZE = 2**20


def append_checksum(file: BinaryIO) -> None:
    """Append the trailer for the current contents of `file`."""
    trailer = _compute_trailer(file, file.seek(0, os.SEEK_END))
    file.seek(0, os.SEEK_END)
    file.write(trailer)


def verify_checksum(file: BinaryIO) -> bool:
    """Return whether `file` has a trailer, and raise ValueError if that does not match."""
    content_size = file.seek(max(0, file.seek(0, os.SEEK_END) - _TRAILER_SIZE))
    trailer = file.read()
    if not trailer.startswith(_MARKER):
        return False
    if trailer != _compute_trailer(file, content_size):
        raise ValueError("its checksum does not match its contents")
    return True


def _compute_trailer(file: BinaryIO, content_size: int) -> bytes:
    file.seek(0)
    checksum = 0
    for start in range(0, content_size, _BLOCK_SIZE):
        checksum = zlib.crc32(file.read(min(_BLOCK_SIZE, content_size - start)), checksum)
    return _MARKER + b"%08x" % checksum
