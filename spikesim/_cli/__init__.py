"""The `spikesim` command. Its modules import heavy libraries only once a command runs."""

import argparse
import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import types
import warnings
from collections.abc import Sequence
from pathlib import Path

from .._spec.errors import PluginError, SpikesimError, in_one_line, printable
from .._version import __version__
from .commands import COMMANDS
from .flags import Parser


def _add_plugin_flag(parser: argparse.ArgumentParser, dest: str) -> None:
    purpose = "a Python file with hooks; may be repeated"
    parser.add_argument(
        "--plugin", dest=dest, action="append", default=[], metavar="FILE", help=purpose
    )


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="spikesim",
        description="Simulate SGD in high dimension, exactly: a neuron or a two-layer network.",
    )
    parser.add_argument("--version", action="version", version=f"spikesim {__version__}")
    _add_plugin_flag(parser, "first_plugin")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, (purpose, add_flags, execute) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        command.set_defaults(execute=execute)
        if add_flags:
            add_flags(command)
        _add_plugin_flag(command, "plugin")
    return parser


def _register_file(file: str) -> None:
    from .._plugins.registry import register

    path = Path(file).expanduser()
    if not path.is_file():
        raise PluginError(f"the plugin file {file} does not exist")
    # A name of its own, so that a file called random.py does not hide the real module.
    name = f"_spikesim_plugin_{len(sys.modules)}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    sys.path.append(str(path.resolve().parent))  # for its own helper modules
    try:
        # Compiled afresh: cached bytecode can outlive a quick edit.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise PluginError(f"the plugin {file} failed to load: {in_one_line(error)}") from error
    register(module, file)


def _show_warning(message: object, *_: object, **__: object) -> None:
    with contextlib.suppress(OSError):  # a closed pipe must not end the work
        print(f"spikesim: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parser.parse_args(argv)
        if arguments.command is None:
            parser.print_help()
            return 0
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if "xarray" not in sys.modules:  # a process of our own, not a caller's
                # Imports make many objects and no garbage, so collecting, now or at exit, is waste.
                gc.set_threshold(200_000)
                atexit.register(gc.freeze)
            for file in arguments.first_plugin + arguments.plugin:
                _register_file(file)
            arguments.execute(arguments)
        sys.stdout.flush()
    except (SpikesimError, ValueError) as error:  # a plugin's own checks raise plain ValueErrors
        notes = [note for note in getattr(error, "__notes__", []) if "`dataset`" not in note]
        print("spikesim: error:", in_one_line(error), *map(printable, notes), file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # end as the signal would, with no traceback
        signal.raise_signal(signal.SIGINT)
    return 0
