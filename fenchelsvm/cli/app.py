"""The commands and their options. The work is imported only when a command runs."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from fenchelsvm import __version__
from fenchelsvm.cli.options import (
    ClassWeight,
    DataColumns,
    DataFile,
    FormOptions,
    Json,
    ProblemOptions,
    ReadOptions,
    RunOptions,
    command,
)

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


def _output(help: str) -> Any:
    return Option("-o", "--output", help=help, metavar="FILE", show_default=False)


@app.command()
@command
def train(
    data: DataFile,
    output: Annotated[Path, _output("The model file to write or replace.")],
    named: ProblemOptions,
    reading: ReadOptions,
    form: FormOptions,
    run: RunOptions,
    class_weight: ClassWeight = None,
    solver: Annotated[
        str, Option(help="auto, smo, newton, cvxpy or another.", metavar="NAME")
    ] = "auto",
    cv: Annotated[
        int | None,
        Option(help="Also give a cross-validated score.", metavar="FOLDS", min=2),
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a model on a data file, and certify it.

    What is not stated is chosen to suit the data, and reported.

    \b
    Example:
      fenchelsvm train penguins.csv --target species -o penguins.model
      fenchelsvm train data.svm.gz --scale minmax -C 2 --gamma 2 --cv 5 -o data.model
    """
    from fenchelsvm.cli.training import train

    train(data, output, named, reading, form, run, class_weight, solver, cv, as_json)


@app.command()
@command
def tune(
    data: DataFile,
    named: ProblemOptions,
    reading: ReadOptions,
    form: FormOptions,
    run: RunOptions,
    output: Annotated[Path | None, _output("Write the best model here.")] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            help="A parameter to tune, such as eps or gamma_per_feature, in place of "
            "lam and gamma. May be repeated.",
            metavar="NAME",
        ),
    ] = None,
    grid: Annotated[
        list[str] | None,
        Option(
            help="Try these values, such as C=1,10,100, rather than follow the "
            "gradient. May be repeated.",
            metavar="NAME=LIST",
        ),
    ] = None,
    class_weight: ClassWeight = None,
    scoring: Annotated[
        str | None,
        Option(
            help="A scorer of scikit-learn, such as f1 or average_precision, by which "
            "the setting and the threshold are chosen.",
            metavar="NAME",
        ),
    ] = None,
    cv: Annotated[
        int | None,
        Option(help="5, or fewer if there are few rows.", metavar="FOLDS", min=2),
    ] = None,
    as_json: Json = False,
) -> None:
    """Choose lam and gamma by cross-validation, and train with the best.

    A value that is given for a tuned parameter is where the search starts.

    \b
    Example:
      fenchelsvm tune penguins.csv --target species -o penguins.model
      fenchelsvm tune data.svm --grid C=1,10,100 --grid gamma=0.1,1
    """
    from fenchelsvm.cli.training import Search, tune

    search = Search(vary or [], grid or [], cv, class_weight, scoring)
    tune(data, output, named, reading, form, run, search, as_json)


@app.command()
@command
def predict(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A model file.", show_default=False)
    ],
    data: DataFile,
    form: FormOptions,
    output: Annotated[Path | None, _output("Write the lines to this file.")] = None,
    decisions: Annotated[
        bool, Option("--decisions", help="Write decision values, not labels.")
    ] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Write each class's probability.")
    ] = False,
    intervals: Annotated[
        bool, Option("--intervals", help="Write a lower and an upper bound.")
    ] = False,
    level: Annotated[
        float | None,
        Option(help="The share of targets within --intervals; 0.9.", metavar="SHARE"),
    ] = None,
    target: Annotated[
        str | None,
        Option(
            help="The column to score against, if not as in training.", metavar="COLUMN"
        ),
    ] = None,
    further: DataColumns = None,
    as_json: Json = False,
) -> None:
    """Write one prediction a line.

    If DATA has targets, the score goes to standard error.

    \b
    Example:
      fenchelsvm predict penguins.model new.csv > species.txt
    """
    from fenchelsvm.cli.predicting import predict

    flags = {
        "decisions": decisions,
        "probabilities": probabilities,
        "intervals": intervals or level is not None,
    }
    kind, *others = [name for name, given in flags.items() if given] or ["predictions"]
    if others:
        raise ValueError(f"give --{kind} or --{others[0]}, not both")
    output = None if str(output) == "-" else output
    reading = ReadOptions(target=target, further=further)
    predict(
        model,
        data,
        output,
        kind,
        0.9 if level is None else level,
        reading,
        form,
        as_json,
    )


@app.command()
@command
def export(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A model file.", show_default=False)
    ],
    output: Annotated[Path, _output("The ONNX file to write or replace.")],
    float32: Annotated[
        bool, Option("--float32", help="Take and give float32, not float64.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a model as ONNX, to serve it without fenchelsvm.

    \b
    Example:
      fenchelsvm export penguins.model -o penguins.onnx
    """
    from fenchelsvm.cli.exporting import export

    export(model, output, "float32" if float32 else "float64", as_json)


@app.command("compile")
@command
def compile_(
    kernel: Annotated[
        list[str] | None,
        Option(help="Only this kernel, such as rbf. May be repeated.", metavar="NAME"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compile the solvers now, as when a container image is built.

    \b
    Example:
      fenchelsvm compile --kernel rbf --kernel linear
    """
    from fenchelsvm.cli.compiling import compile_all

    compile_all(kernel or [], as_json)


@app.command()
@command
def dual(
    named: ProblemOptions,
    explain: Annotated[
        bool, Option("--explain", help="Show the derivation step by step.")
    ] = False,
    latex: Annotated[bool, Option("--latex", help="Write LaTeX.")] = False,
    as_json: Json = False,
) -> None:
    """Print a problem's Fenchel dual.

    \b
    Example:
      fenchelsvm dual --loss 'max(0, 1 - y*t)**1.5' --kernel rbf
    """
    from fenchelsvm.cli.deriving import dual

    dual(named, explain, latex, as_json)


@app.command()
@command
def verify(
    named: ProblemOptions,
    reading: ReadOptions,
    form: FormOptions,
    data: Annotated[
        Path | None,
        Argument(metavar="[DATA]", help="A data file. By default, random rows."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check the derived dual and the solvers against cvxpy.

    The exit status is 1 if the check fails.

    \b
    Example:
      fenchelsvm verify sonar.csv --loss 'max(0, 1 - y*t)**1.5'
    """
    from fenchelsvm.cli.deriving import verify

    raise typer.Exit(0 if verify(data, named, reading, form, as_json) else 1)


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
