"""Writing to standard output and standard error, which may be closed or full."""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from stanreg.utils.exceptions import StanregError


def print_text(text: str) -> None:
    """Write `text` and a newline to standard output, escaping what it cannot encode."""
    write_standard_output(f"{text}\n")


def print_message(text: str) -> None:
    """Write `text` and a newline to standard error, if that can be written."""
    with suppress(OSError):
        _write_stream(sys.stderr, f"{text}\n")


def write_standard_output(content: str | bytes) -> None:
    """Write and flush `content`. It is discarded if the reader, such as `head`, has exited."""
    try:
        _write_stream(sys.stdout, content)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise StanregError(f"Standard output cannot be written: {error.strerror}.") from error


def _write_stream(stream: TextIO | None, content: str | bytes) -> None:
    if not isinstance(stream, io.TextIOWrapper):
        if stream is not None:
            stream.write(content if isinstance(content, str) else content.decode())
        return
    if isinstance(content, str):
        content = content.encode(stream.encoding, "backslashreplace")
    try:
        stream.flush()
        remaining = memoryview(content)
        while remaining:  # an unbuffered stream may accept only a part
            remaining = remaining[stream.buffer.write(remaining) :]
        stream.flush()
    except OSError:
        # The interpreter flushes the stream at exit, which must not fail again.
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
        raise
