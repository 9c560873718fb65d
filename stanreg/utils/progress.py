"""Progress bars that by default appear only after a delay."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

DELAY_SECONDS = 3.0
_REFRESH_SECONDS = 0.5


class _ProgressBar(tqdm):
    # By default tqdm leaks a monitor thread and a multiprocessing semaphore.
    monitor_interval = 0
    _lock = threading.RLock()


def create_progress_bar(
    description: str, total: int | None, show_progress: bool | None = None
) -> tqdm:
    """Create a progress bar on standard error.

    It appears immediately if `show_progress` is True, never if False, and after `DELAY_SECONDS` if
    None.
    """
    bar_format = "{l_bar}{bar:30}| {elapsed}<{remaining}" if total else "{desc}: {elapsed}"
    return _ProgressBar(
        desc=description,
        total=total,
        disable=show_progress is False,
        delay=0 if show_progress else DELAY_SECONDS,
        mininterval=_REFRESH_SECONDS,
        miniters=0,
        bar_format=bar_format,
    )


@contextmanager
def show_elapsed_time(description: str, show_progress: bool | None) -> Iterator[None]:
    """Show a progress bar without a total, which a thread refreshes until the context exits."""
    finished = threading.Event()
    with create_progress_bar(description, None, show_progress) as bar:

        def refresh_bar() -> None:
            while not finished.wait(_REFRESH_SECONDS):
                bar.update()

        thread = threading.Thread(target=refresh_bar, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
