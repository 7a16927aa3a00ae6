"""The program. A command's work is imported only when it runs."""

import atexit
import gc
import io
import sys
from inspect import Parameter, Signature, get_annotations
from typing import Annotated, Any

import typer
from typer import Option

from fenchelsvm import __version__
from fenchelsvm.cli import commands
from fenchelsvm.cli.console import plain_messages
from fenchelsvm.cli.options import Options
from fenchelsvm.kernels.device import using_device
from fenchelsvm.late import late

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


def _add(command: type[Options], work: str) -> None:
    """`work` names the function that takes the options. It returns False to fail."""

    def run(**given: Any) -> None:
        with plain_messages(), using_device(given.get("device")):
            if late(f"cli.{work}")(command(**given)) is False:
                raise typer.Exit(1)

    kinds: dict[str, Any] = {}
    for group in command.__mro__:
        kinds |= {k: v for k, v in get_annotations(group).items() if k not in kinds}
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=getattr(command, name))
        for name in kinds
    ]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = kinds
    app.command(command.__name__.lower(), help=command.__doc__)(run)


_add(commands.Train, "training:train")
_add(commands.Tune, "training:tune")
_add(commands.Predict, "predicting:predict")
_add(commands.Export, "exporting:export")
_add(commands.Compile, "compiling:compile_all")
_add(commands.Dual, "deriving:dual")
_add(commands.Verify, "deriving:verify")
_add(commands.Demo, "demo:demo")


def main() -> None:
    # Labels and formulas are Unicode, whatever the locale says.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Imports make many objects that live to the end, and need no collecting.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="fenchelsvm")
