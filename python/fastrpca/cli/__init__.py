"""The ``fastrpca`` command."""

import argparse
import importlib
import json
import pkgutil
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from typing import NoReturn

from .. import __version__
from . import commands

# Raised by invalid input or exhausted resources. Any other error is a bug, and keeps its traceback.
USER_ERRORS = (ArithmeticError, ImportError, MemoryError, OSError, TypeError, ValueError)
# Besides Ctrl-C: `kill`, and a terminal that closes.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
# Shells report a death by signal as this plus its number.
SIGNAL_STATUS_OFFSET = 128


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastrpca: error: {message}; see `{self.prog} --help`\n")


def build_parser() -> Parser:
    parser = Parser(prog="fastrpca", description="Robust PCA with nothing to tune.")
    parser.add_argument("--version", action="version", version=__version__)
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f".{name}", commands.__name__)
        text = module.__doc__ or ""
        command = choices.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run_command=module.run_command)
        command.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser


def print_message(kind: str, message: object) -> None:
    print(f"fastrpca: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else repr(error))


@contextmanager
def raise_on_stop_signals() -> Iterator[None]:
    """Turn ``STOP_SIGNALS`` into KeyboardInterrupt, so that partial output is removed."""

    def raise_interrupt(signal_number: int, _: object) -> NoReturn:
        raise KeyboardInterrupt(signal_number)

    # An ignored signal, as under nohup, stays ignored.
    signal_numbers = [
        signal_number
        for signal_number in STOP_SIGNALS
        if signal.getsignal(signal_number) == signal.SIG_DFL
    ]
    for signal_number in signal_numbers:
        signal.signal(signal_number, raise_interrupt)
    try:
        yield
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = build_parser().parse_args(arguments)
        with raise_on_stop_signals(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", UserWarning)
            report = options.run_command(options)
    except USER_ERRORS as error:
        print_message("error", describe_error(error))
        return 1
    except KeyboardInterrupt as request:
        print_message("error", "interrupted")
        return SIGNAL_STATUS_OFFSET + int(request.args[0] if request.args else signal.SIGINT)
    messages = [str(warning.message) for warning in caught]
    for message in messages:
        print_message("warning", message)
    if isinstance(sys.stdout, TextIOWrapper):
        # A label or path that the locale cannot encode must not fail a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")
    text = json.dumps({**report.fields, "warnings": messages}) if options.json else report.text
    # In one write, so that a reader such as `head` cannot close the pipe in between.
    sys.stdout.write(f"{text}\n")
    return 0
