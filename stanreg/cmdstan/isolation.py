"""Keeping the side effects of CmdStanPy's `sample` out of the user's process."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib.abc import MetaPathFinder

_THREADS_VARIABLE = "STAN_NUM_THREADS"
_lock = threading.Lock()
_cleanup = ExitStack()
_active_count = 0
_is_polars_blocked = ContextVar("is_polars_blocked", default=False)


@contextmanager
def isolate_cmdstanpy() -> Iterator[None]:
    """Silence CmdStanPy's logger, and restore STAN_NUM_THREADS, which `sample` sets.

    Both are process-wide, so the first thread to enter saves them and the last to exit restores.
    """
    global _active_count
    with _lock:
        if _active_count == 0:
            _cleanup.enter_context(_silence_logger())
            finder = _PolarsBlocker()
            sys.meta_path.insert(0, finder)
            _cleanup.callback(sys.meta_path.remove, finder)
            _cleanup.callback(_restore_variable, os.environ.get(_THREADS_VARIABLE))
        _active_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_count -= 1
            if _active_count == 0:
                _cleanup.close()


@contextmanager
def block_polars_import() -> Iterator[None]:
    """Inside `isolate_cmdstanpy`, make a first import of Polars fail, in this thread only.

    `sample` validates its output with Polars if it can import it, and otherwise with NumPy. Polars
    sets an environment variable, and its thread pool deadlocks a process that is forked later.
    """
    with _is_polars_blocked.set(True):
        yield


class _PolarsBlocker(MetaPathFinder):
    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        if fullname == "polars" and _is_polars_blocked.get():
            raise ModuleNotFoundError(name=fullname)


@contextmanager
def _silence_logger() -> Iterator[None]:
    # If its logger has no handler on first use, CmdStanPy adds one and sets the level to DEBUG.
    logger, handler = logging.getLogger("cmdstanpy"), logging.NullHandler()
    was_disabled, logger.disabled = logger.disabled, True
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.disabled = was_disabled


def _restore_variable(value: str | None) -> None:
    if value is None:
        os.environ.pop(_THREADS_VARIABLE, None)
    else:
        os.environ[_THREADS_VARIABLE] = value
