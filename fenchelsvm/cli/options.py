"""The options that several commands share, and the way a command takes them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fenchelsvm.cli.console import plain_messages


class Task(StrEnum):
    classification = "classification"
    regression = "regression"
    ranking = "ranking"
    unsupervised = "unsupervised"


class Scale(StrEnum):
    standard = "standard"
    minmax = "minmax"
    maxabs = "maxabs"
    none = "none"


def _option(help: str, metavar: str | None = None, *names: str) -> Any:
    return Option(
        *names, help=help, metavar=metavar, show_default=False, case_sensitive=False
    )


Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
DataFile = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="An svmlight, CSV, TSV or Parquet file; - is standard input.",
        show_default=False,
    ),
]
DataColumns = Annotated[
    list[str] | None,
    _option(
        "The columns, between commas, for a Data(NAME) of the problem file. By "
        "default the column of that name. May be repeated.",
        "NAME=COLUMNS",
        "--data",
    ),
]


@dataclass(frozen=True)
class ProblemOptions:
    """A problem, named by a file or by its parts."""

    problem: Annotated[
        Path | None,
        _option(
            "A TOML or JSON problem file, in place of --loss and the rest.", "FILE"
        ),
    ] = None
    loss: Annotated[
        str | None,
        _option(
            "A name such as hinge, logistic, squared or pinball, or a formula in the "
            "decision t and the target y, such as 'max(0, 1 - y*t)**1.5'.",
            "NAME|FORMULA",
        ),
    ] = None
    kernel: Annotated[
        str | None,
        _option("rbf, linear, polynomial, laplacian, sigmoid or precomputed.", "NAME"),
    ] = None
    lam: Annotated[
        float | None, _option("The strength of the regularizer lam/2·‖w‖².", "NUMBER")
    ] = None
    C: Annotated[
        float | None,
        _option("1/lam, as in LIBSVM.", "NUMBER", "-C", "-c", "--C", "--cost"),
    ] = None
    gamma: Annotated[
        float | None,
        _option("The kernel's gamma. By default it suits the data's spread.", "NUMBER"),
    ] = None
    param: Annotated[
        list[str] | None,
        _option(
            "Any other parameter, such as eps=0.5, tau=0.9, degree=2 or nu=0.1. "
            "May be repeated.",
            "NAME=NUMBER",
        ),
    ] = None
    task: Annotated[
        Task | None, _option("By default it follows from the loss or the target.")
    ] = None


@dataclass(frozen=True)
class ReadOptions:
    """How to read a training file."""

    target: Annotated[
        str | None,
        _option(
            "The column to predict, by name or by number from 1. By default one "
            "with a name such as label or class, or else the last.",
            "COLUMN",
        ),
    ] = None
    weight: Annotated[str | None, _option("A column of row weights.", "COLUMN")] = None
    group: Annotated[
        str | None,
        _option(
            "A column of queries to rank within, which folds keep whole.", "COLUMN"
        ),
    ] = None
    categorical: Annotated[
        list[str] | None,
        _option("A column whose numbers are categories. May be repeated.", "COLUMN"),
    ] = None
    text: Annotated[
        list[str] | None,
        _option("A column of free text, for tf-idf. May be repeated.", "COLUMN"),
    ] = None
    ignore: Annotated[
        list[str] | None, _option("A column to leave out. May be repeated.", "COLUMN")
    ] = None
    further: DataColumns = None
    scale: Annotated[
        Scale | None,
        _option(
            "minmax is to [-1, 1]. By default tables are standardised and sparse "
            "data stays sparse; tune chooses by validation."
        ),
    ] = None
    keep_na: Annotated[
        bool | None,
        _option(
            "Whether NA among labels is a class or a gap.", None, "--keep-na/--drop-na"
        ),
    ] = None


ClassWeight = Annotated[
    list[str] | None,
    _option(
        "balanced, none, or a factor on one class's rows, such as spam=5, which may "
        "be repeated.",
        "WEIGHT",
    ),
]


@dataclass(frozen=True)
class FormOptions:
    """What a file may not tell of its own form."""

    header: Annotated[
        bool | None,
        _option(
            "Whether a table's first row names its columns. By default, as it looks.",
            None,
            "--header/--no-header",
        ),
    ] = None
    decimal: Annotated[
        str | None, _option("The decimal mark, if the cells do not tell.", ".|,")
    ] = None
    day_first: Annotated[
        bool | None,
        _option(
            "How to read 03/04/2024, if the cells do not tell.",
            None,
            "--day-first/--month-first",
        ),
    ] = None
    encoding: Annotated[
        str, Option(help="The text's encoding, such as cp1252.", metavar="NAME")
    ] = "utf-8"


@dataclass(frozen=True)
class RunOptions:
    """What `solve` and `tune` both take."""

    tol: Annotated[
        float,
        Option(help="The bound on the certificate's violation.", metavar="NUMBER"),
    ] = 1e-6
    time_limit: Annotated[
        float | None, _option("After this, keep the best so far.", "SECONDS")
    ] = None
    n_jobs: Annotated[
        int | None, _option("Threads. By default all.", "COUNT", "--jobs", "-j")
    ] = None
    progress: Annotated[
        bool | None,
        _option(
            "Whether to show a bar. By default long runs do, on a terminal.",
            None,
            "--progress/--no-progress",
        ),
    ] = None


def command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` with plain messages, and its groups of options spread out."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flat += inspect.signature(groups[name]).parameters.values()
        else:
            flat.append(parameter)

    @wraps(function)
    def run(**given: Any) -> None:
        made = {
            name: kind(**{each.name: given.pop(each.name) for each in fields(kind)})
            for name, kind in groups.items()
        }
        with plain_messages():
            function(**given, **made)

    by_keyword = [each.replace(kind=each.KEYWORD_ONLY) for each in flat]
    run.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
