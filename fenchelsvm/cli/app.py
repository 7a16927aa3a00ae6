"""The commands and their options. The work is imported only when a command runs."""

import io
import sys
from typing import Annotated

import typer
from typer import Option

from fenchelsvm import __version__
from fenchelsvm.cli.options import Json, command

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 88},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fenchelsvm {__version__}")
        raise typer.Exit


@app.callback()
def fenchelsvm(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare an SVM, get its Fenchel dual, and train it fast with a certificate.

    \b
    Example:
      fenchelsvm tune penguins.csv --target species -o penguins.model
      fenchelsvm predict penguins.model new.csv
    """


@app.command()
@command
def demo(as_json: Json = False) -> None:
    """Derive and verify a dual, then race LIBSVM on real data.

    \b
    Example:
      fenchelsvm demo
    """
    from fenchelsvm.cli.demo import demo

    raise typer.Exit(0 if demo(as_json) else 1)


def main() -> None:
    # Labels and formulas are Unicode, whatever the locale says.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    app(prog_name="fenchelsvm")
