"""The entry point: parse the arguments, run one command, and turn errors into exit codes."""

import atexit
import gc
import io
import re
import signal
import threading
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout

from stanreg.cli.parser import build_parser
from stanreg.cli.streams import print_message, write_standard_output
from stanreg.utils.exceptions import CheckWarning, StanregError

EXIT_BAD_INPUT = 2
EXIT_SIGNAL_OFFSET = 128
_TERMINATION_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return the exit code."""
    if argv is None:
        atexit.register(gc.freeze)  # skips the final collections, a sixth of a short command
    received_signals: list[int] = []
    try:
        with _interrupt_on_signals(received_signals), warnings.catch_warnings():
            arguments = _parse_arguments(argv)
            from stanreg.cli import commands  # deferred, so that --help loads no numerical library

            warnings.simplefilter("ignore", CheckWarning)  # the output includes the verdict
            warnings.showwarning = lambda text, *_, **__: print_message(f"Warning: {text}")
            return int(getattr(commands, f"run_{arguments.command}")(arguments))
    except StanregError as error:
        print_message(f"Error: {_convert_keywords_to_options(str(error))}")
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_SIGNAL_OFFSET + (received_signals[0] if received_signals else signal.SIGINT)


def _parse_arguments(argv: Sequence[str] | None) -> Namespace:
    """Parse `argv`. The text of --help is written here, because argparse ignores write errors."""
    help_text = io.StringIO()
    try:
        with redirect_stdout(help_text):
            return build_parser().parse_args(argv)
    finally:
        write_standard_output(help_text.getvalue())


@contextmanager
def _interrupt_on_signals(received_signals: list[int]) -> Iterator[None]:
    """Append each termination signal to `received_signals`, and raise `KeyboardInterrupt` for it.

    A signal that the process ignores, as it does SIGHUP under nohup, stays ignored.
    """

    def handle_signal(number: int, _frame: object) -> None:
        received_signals.append(number)
        # A repeated SIGTERM or SIGHUP, as from `timeout` or a shell, must not abort the cleanup.
        if len(received_signals) == 1 or number == signal.SIGINT:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _TERMINATION_SIGNALS:
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield


def _convert_keywords_to_options(message: str) -> str:
    """Rewrite Python keywords in `message` as options: method="exact" becomes --method exact."""
    message = message.replace("stored with include_data=False", "stored with --no-data")
    return re.sub(r'\b(method|groups)="(\w+)"', r"--\1 \2", message)
