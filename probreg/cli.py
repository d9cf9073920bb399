"""The `probreg` command. Heavy imports wait inside the commands, so that --help is quick."""

import argparse
import io
import itertools
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import probreg
from probreg.errors import DataError, ProbregError, ProbregWarning, check_count

if TYPE_CHECKING:
    from probreg.fits.comparison import Comparison

# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
# A keyword of Model in a message. What is in quotation marks is the user's own text.
_KEYWORD = re.compile(
    r"""(?<!\w)('[^']*'|"[^"]*")|\b(trials|ordinal|sets|weights|reference|survey|strata|psu|fpc"""
    r"""|domain|replicates|scale|single_psu)=(?:probreg\.Survey\(\.\.\.\))?(\[\.\.\.\])?"""
)
_SURVEY = {
    "survey_weights": ("COLUMN", "the sampling weights"),
    "strata": ("COLUMN", "the strata"),
    "psu": ("COLUMN", "the primary sampling units"),
    "fpc": ("COLUMN", "the number of PSUs in each stratum's population"),
    "domain": ("COLUMN", "true, or 1, in the rows to fit"),
    "replicates": ("COLUMN", "the replicate weights, in place of strata and PSUs"),
    "scale": ("N", "the replicates' multiplier: one, or one for each"),
    "df": ("N", "the degrees of freedom, if not the design's"),
    "single_psu": ("RULE", "for a stratum of one PSU: adjust, average or certainty"),
}
_TABLES = ".docx, .tex, .html or .md"
_SPREADSHEET_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    for stream in (sys.stdout, sys.stderr):
        _reconfigure(stream, errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            # A library's notices to programmers, such as ArviZ's on import, are no use here.
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("default", ProbregWarning)
            warnings.showwarning = _show_warning
            arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (ProbregError, OSError) as error:
        print(f"probreg: error: {_with_options(error)}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="probreg", description=probreg.__doc__)
    parser.add_argument("--version", action="version", version=f"probreg {probreg.__version__}")
    commands = parser.add_subparsers(required=True, dest="command", metavar="{demo,compare}")

    about = "Fit some examples three ways, and compare the answers."
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument("--plot", metavar="FILE", type=Path, help="save the forest plot")
    demo.set_defaults(run=_demo)

    about = "Odds ratios by maximum likelihood, MAP and the posterior, side by side."
    example = 'example: probreg compare births.csv "low ~ age + smoke + C(race)" --seed 1'
    compare = commands.add_parser("compare", help=about, description=about, epilog=example)
    add = compare.add_argument
    add("file", metavar="FILE", type=Path, help="CSV, TSV, Excel, Parquet, Stata, SPSS or SAS")
    add("formula", metavar="FORMULA", help="outcome ~ predictors + (1 | group), in quotes")
    add("--reference", metavar="LABEL", help="the baseline outcome (default: the first, sorted)")
    add("--weights", metavar="COLUMN", help="a column that counts how often each row occurs")
    add("--trials", metavar="COLUMN", help="the outcome counts events out of this many")
    order = "the outcome is ordered: list its labels from lowest to highest, unless it is numbers"
    add("--ordinal", metavar="LABEL", nargs="*", help=order)
    add("--sets", metavar="COLUMN", help="of matched sets or choices, for a conditional logit")
    design = compare.add_argument_group("a survey's design, which gives maximum likelihood alone")
    for name, (metavar, meaning) in _SURVEY.items():
        many, kind = name in ("replicates", "scale"), float if metavar == "N" else str
        flag, count = f"--{name.replace('_', '-')}", "+" if many else None
        design.add_argument(flag, metavar=metavar, help=meaning, type=kind, nargs=count)
    add("--seed", metavar="N", type=int, help="makes the posterior repeatable")
    sd = "the prior's sd on contrasts, or learn (default: 2.5)"
    add("--prior-sd", metavar="SD", type=_prior_sd, help=sd)
    formats = ("table", "csv", "markdown", "latex")
    add("--format", choices=formats, default="table", help="of the output (default: table)")
    add("--report", metavar="HTML", type=Path, help="also write a report, with its plots")
    add("--table", metavar="FILE", type=Path, help="also write a paper's table: " + _TABLES)
    add("--crude", action="store_true", help="adds crude odds ratios to --table and --report")
    add("--per", metavar="NAME=STEP", action="append", help="their unit for a number, as age=10")
    add("--label", metavar="NAME=TEXT", action="append", help="their name for a variable")
    add("--save", metavar="FIT", type=Path, help="also save the fits, for probreg.load")
    own = "put each group's label and effects in the report and the saved fits"
    add("--group-effects", action="store_true", help=own)
    add("--encoding", metavar="NAME", help="of text that is not UTF-8, UTF-16 or Windows-1252")
    compare.set_defaults(run=_compare)
    return parser


def _prior_sd(text: str) -> float | str:
    try:
        return text if text == "learn" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a number or learn, not {text!r}") from None


def _demo(arguments: argparse.Namespace) -> None:
    _check_outputs({"--plot": arguments.plot})
    from probreg.demo import run_demo

    run_demo(plot=arguments.plot)


def _compare(arguments: argparse.Namespace) -> None:
    outputs = {f"--{name}": getattr(arguments, name) for name in ("report", "table", "save")}
    _check_outputs(outputs, arguments.file)
    paper = _table_keywords(arguments)
    if arguments.group_effects and not (arguments.report or arguments.save):
        raise DataError("--group-effects is for --report and --save. Add one, or leave it out.")
    if arguments.seed is not None:
        check_count("--seed", arguments.seed, 0)
    prior = None if arguments.prior_sd is None else probreg.ScaledNormal(arguments.prior_sd)
    model = _model(arguments)
    if arguments.save:
        from probreg.storage.schema_json import schema_to_json

        # A formula that cannot be saved is refused before the sampling.
        schema_to_json(model._training.schema.without_group_labels())
    if arguments.survey_weights and prior is None:
        comparison = probreg.compare(mle=model.mle())
    else:
        comparison = model.compare(prior, seed=arguments.seed)
    # The files go first, since the reader of the output may leave early.
    if arguments.save:
        comparison.save(arguments.save, arguments.group_effects)
    if arguments.report:
        comparison.report(arguments.report, group_effects=arguments.group_effects, **paper)
    if arguments.table:
        _write_table(comparison.paper_table(**paper), arguments.table)
    if arguments.format != "table":
        _reconfigure(sys.stdout, encoding="utf-8", errors="backslashreplace")
    print(_formatted(comparison, arguments.format).rstrip("\n"))


def _table_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Checked before the fit, as far as they can be."""
    if arguments.table and arguments.table.suffix.lower() not in (".docx", ".tex", ".html", ".md"):
        raise DataError(f"--table {arguments.table} must end in {_TABLES}.")
    if arguments.table and arguments.table.suffix.lower() == ".docx":
        import probreg.report.tables.word  # noqa: F401
    is_used = arguments.table or arguments.report
    if (arguments.crude or arguments.per or arguments.label) and not is_used:
        raise DataError("--crude, --per and --label are for --table or --report. Add one of those.")
    try:
        labels = dict(each.split("=", 1) for each in arguments.label or [])
        per = {k: float(v) for k, v in (each.rsplit("=", 1) for each in arguments.per or [])}
    except ValueError as error:
        raise DataError('Write these as --per age=10 and --label "age=Age (years)".') from error
    return {"crude": arguments.crude, "per": per or None, "labels": labels or None}


def _write_table(table: Any, path: Path) -> None:
    writers = {".tex": table.to_latex, ".html": table.to_html, ".md": table.to_markdown}
    if (suffix := path.suffix.lower()) == ".docx":
        table.to_docx(path)
    else:
        head = '<!DOCTYPE html>\n<meta charset="utf-8">\n' * (suffix == ".html")
        path.write_text(head + writers[suffix](), encoding="utf-8")


def _model(arguments: argparse.Namespace) -> "probreg.Model":
    from probreg.data.files import read_by_line

    def against(reference: Any) -> "probreg.Model":
        # The formula sees this function's local names, so it has no others.
        return probreg.Model(arguments.formula, _table, reference=reference, **_options)

    _options = {name: getattr(arguments, name) for name in ("weights", "trials", "sets")}
    _options["ordinal"] = _order(arguments.ordinal)
    _options["survey"] = _survey(arguments)
    _table = read_by_line(arguments.file, arguments.encoding)
    if arguments.reference is None:
        return against(None)
    with warnings.catch_warnings(action="ignore"):
        classes = against(None).classes
    return against(_label_written_as(arguments.reference.strip(), classes))


def _survey(arguments: argparse.Namespace) -> "probreg.Survey | None":
    given = {name: value for name in _SURVEY if (value := getattr(arguments, name)) is not None}
    if not given:
        return None
    if "survey_weights" not in given:
        raise DataError("A survey's design needs its weights. Add --survey-weights COLUMN.")
    if len(given.get("scale", ())) == 1:
        given["scale"] = given["scale"][0]
    return probreg.Survey(given.pop("survey_weights"), **given)


def _order(labels: list[str] | None) -> list[str] | bool:
    """An order has two labels or more, so a single argument is a list with commas."""
    if not labels:
        return labels is not None
    return [label.strip() for label in (labels if labels[1:] else labels[0].split(","))]


def _label_written_as(text: str, labels: Sequence[Any]) -> Any:
    """An argument is text, and the label may be a number, True or False."""
    for label in labels:
        if not isinstance(label, str) and str(label).lower() in (text.lower(), f"{text}.0"):
            return label
    return text


def _check_outputs(outputs: dict[str, Path | None], source: Path | None = None) -> None:
    """Finds a path that cannot or must not be written, before any work is done."""
    paths = {option: path for option, path in outputs.items() if path is not None}
    for option, path in paths.items():
        if source is not None and _is_same_file(path, source):
            raise DataError(f"{option} {path} would overwrite the data. Choose another name.")
        if path.is_dir():
            raise DataError(f"{option} {path} is a folder. Add a name for the file.")
        try:
            with path.open("ab") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
                pass
        except OSError as error:
            raise DataError(f"{option} {path} cannot be written: {error.strerror}.") from error
    for (option, path), (other, other_path) in itertools.combinations(paths.items(), 2):
        if _is_same_file(path, other_path):
            raise DataError(f"{option} and {other} both name {path}. Give each its own file.")


def _is_same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def _formatted(comparison: "Comparison", form: str) -> str:
    if form == "csv":
        return comparison.table.map(_as_spreadsheet_text).to_csv(index=False, lineterminator="\n")
    if form == "markdown":
        return comparison.to_markdown()
    return comparison.to_latex() if form == "latex" else str(comparison)


def _as_spreadsheet_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and _SPREADSHEET_FORMULA.match(cell) else cell


def _with_options(message: object) -> str:
    """The library's advice names keywords, which are options here."""

    def option(found: re.Match[str]) -> str:
        name = {"survey": "survey-weights", "single_psu": "single-psu "}.get(found[2], found[2])
        return found[1] or f"--{name}{' LOW ... HIGH' * bool(found[3])}"

    return _KEYWORD.sub(option, str(message))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"probreg: warning: {_with_options(message)}", file=sys.stderr)


def _reconfigure(stream: Any, **settings: Any) -> None:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(**settings)
