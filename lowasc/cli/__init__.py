"""The command line. Each module holds one command, which parses, calls one library function and prints."""

import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from lowasc.errors import CheckError, InputError
from lowasc.extras import naming_what_to_install

COMMANDS = (
    *("demo", "data", "train", "predict", "evaluate", "thresholds", "audit", "export", "compress"),
    *("firmware", "emulate", "fuse", "submit", "validate", "run", "report", "explain"),
)


def _about() -> None:
    """From labelled audio to a classifier within a size budget, its firmware and a DCASE submission."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with 0 (fine), 1 (a check failed) or 2 (bad input)."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # Plain help, since importing rich would double the time that it takes.
    app = typer.Typer(
        callback=_about,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    # Loading only the command that was asked for keeps start-up short.
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        app.add_typer(import_module(f"lowasc.cli.{name}").app)
    try:
        with naming_what_to_install():
            app(list(arguments), prog_name="lowasc")
    except (CheckError, InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, CheckError) else 2)
