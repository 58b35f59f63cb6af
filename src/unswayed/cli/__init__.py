"""The `unswayed` command. Each command imports its work when it runs, so --help is quick."""

import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from unswayed.cli import (
    audit,
    calibrate,
    compare,
    convert,
    demo,
    diff,
    experiment,
    export,
    extract,
    info,
    rules,
    scan,
    train,
)
from unswayed.cli.shared import BAD_INPUT, PIPE_CLOSED, TERMINATED, tell
from unswayed.errors import UnswayedError, UnswayedWarning

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    extract.extract,
    convert.convert,
    train.train,
    calibrate.calibrate,
    scan.scan,
    info.info,
    diff.diff,
    export.export,
    audit.audit,
    compare.compare,
    rules.rules,
):
    app.command()(command)
app.add_typer(experiment.app, name="experiment")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"unswayed {version('unswayed')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train detectors whose verdicts provably survive added imports and swapped APIs.

    Exit status: 0 done; 1 a gate that you asked for failed; 2 a bad call or input;
    3 done, but some inputs were unreadable.
    """


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """`kill` unwinds as Ctrl-C does, so that drafts are removed and workers stop."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _drop_unwritable_output() -> None:
    """Or Python would try again on its way out, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: list[str] | None = None) -> None:
    logging.getLogger("unswayed").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be in any script
    with warnings.catch_warnings(action="default", category=UnswayedWarning):
        warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
        try:
            with _ending_tidily():
                app(arguments, prog_name="unswayed")
        except UnswayedError as error:
            tell(f"error: {error}")
            sys.exit(BAD_INPUT)
        except MemoryError:
            tell("error: The memory ran out. Use fewer rows, or `train --min-count`.")
            sys.exit(BAD_INPUT)
        except OSError as error:
            tell(f"error: {error}")
            _drop_unwritable_output()
            sys.exit(BAD_INPUT)
        except SystemExit as stop:
            # Typer answers a closed pipe with 1, which here would say that a gate failed.
            if isinstance(stop.__context__, BrokenPipeError):
                sys.exit(PIPE_CLOSED)
            raise
