"""The argument parser of the `stanreg` command."""

import argparse

from stanreg.utils.version import __version__

_EXIT_CODE_HELP = "Exit codes: 0 success, 2 bad input, 3 the draws failed their check."


def build_parser() -> argparse.ArgumentParser:
    """Build the parser, with one subparser per command."""
    parser = argparse.ArgumentParser(
        prog="stanreg",
        description="Bayesian linear regression on Stan, checked against the exact posterior.",
        epilog=_EXIT_CODE_HELP,
    )
    parser.add_argument("--version", action="version", version=f"stanreg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_fit_arguments(
        commands.add_parser("fit", help="fit a model to a file", epilog=_EXIT_CODE_HELP)
    )
    _add_predict_arguments(commands.add_parser("predict", help="predict new rows from a saved fit"))
    _add_select_arguments(
        commands.add_parser("select", help="average over sub-models", epilog=_EXIT_CODE_HELP)
    )
    _add_check_arguments(
        commands.add_parser("check", help="test your own Stan program", epilog=_EXIT_CODE_HELP)
    )
    commands.add_parser("demo", help="fit the FTO mice, and compare with the exact posterior")
    commands.add_parser("setup", help="install CmdStan if it is missing, and compile every program")
    commands.add_parser("doctor", help="show the CmdStan installation and compiled programs")
    return parser


def _add_check_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help="a Stan file that outputs beta, and sigma if it is unknown")
    add_argument = parser.add_argument_group("the program's priors, as in Python").add_argument
    add_argument("--prior", default="Flat()", help='such as "GPrior(20)" (default: %(default)s)')
    add_argument(
        "--sigma", help='a number, "InverseGamma(df=1)" or "HalfT(3, 2.5)" (default: p(σ²) ∝ 1/σ²)'
    )
    parser.add_argument("--term-count", type=int, metavar="P", help="a fixed length of beta")
    parser.add_argument("--seed", type=int, help="the same seed gives the same draws")
    parser.add_argument("--table", action="store_true", help="also print the diagnostics")


def _add_model_arguments(parser: argparse.ArgumentParser, default_prior: str) -> None:
    parser.add_argument(
        "data",
        help="a data file, such as CSV, Excel or Parquet, a directory, or a quoted glob pattern",
    )
    parser.add_argument("formula", help='such as "weight ~ genotype * age"')
    add_argument = parser.add_argument_group("priors, written as in Python").add_argument
    add_argument(
        "--prior",
        default=default_prior,
        help='such as "GPrior(20)" or "HyperG()" (default: %(default)s)',
    )
    add_argument(
        "--sigma", help='a number, "InverseGamma(df=1)" or "HalfT(3, 2.5)" (default: p(σ²) ∝ 1/σ²)'
    )
    parser.add_argument("--weights", metavar="COLUMN", help="precision weights")
    parser.add_argument("--seed", type=int, help="the same seed gives the same draws")
    parser.add_argument(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write the results as JSON, by default instead of the table",
    )


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prob", type=float, default=0.95, help="interval probability (default: 0.95)"
    )
    add_argument = parser.add_argument_group("file format, if it cannot be detected").add_argument
    add_argument("--sep", help='the separator: a character, "tab", or " " for any whitespace')
    add_argument("--decimal", choices=[".", ","], metavar="MARK", help='"." or ","')
    add_argument(
        "--encoding", default="utf-8-sig", help="such as cp1252 or utf-16 (default: UTF-8)"
    )
    add_argument("--skip", type=int, metavar="N", help="the number of lines above the header")
    add_argument("--sheet", help="a workbook's sheet, by name or from 0")
    add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the table has a header"
    )
    add_argument("--names", metavar="A,B", help="the column names, separated by commas")
    add_argument(
        "--na-values",
        action="append",
        metavar="CODES",
        help='codes of missing values, separated by commas, or "" if there are none; repeatable',
    )
    add_argument(
        "--skip-footer", type=int, default=0, metavar="N", help="the number of final lines to omit"
    )


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_arguments(parser, "Flat()")
    parser.add_argument(
        "--method", choices=["nuts", "exact", "gibbs"], default="nuts", help="(default: nuts)"
    )
    add_argument = parser.add_argument_group("mixed and distributional models").add_argument
    add_argument("--variance", metavar="FORMULA", help='a formula for log σ, such as "~ genotype"')
    add_argument(
        "--errors", default="normal", help='normal, student, or "Student(df=4)" (default: normal)'
    )
    add_argument(
        "--relatedness",
        nargs=2,
        action="append",
        metavar=("COLUMN", "FILE"),
        help="a labeled matrix, 'id id value' lines, or the output of GCTA, PLINK or GEMMA",
    )
    add_argument(
        "--relatedness-ids",
        nargs=2,
        action="append",
        metavar=("COLUMN", "FILE"),
        help="the IDs of a matrix that has none, such as the .fam file for GEMMA's",
    )
    add_argument(
        "--scales", help='a prior for the SDs of groups and smooths, such as "HalfT(3, 1)"'
    )
    parser.add_argument("--chains", type=int, default=4, help="number of chains (default: 4)")
    parser.add_argument("--draws", type=int, default=1000, help="draws per chain (default: 1000)")
    parser.add_argument(
        "--adapt-delta", type=float, help="increase toward 1 if transitions diverge"
    )
    parser.add_argument("--program", help='"textbook", or your own Stan file')
    parser.add_argument("--report", metavar="FILE.html", help="write a self-contained HTML report")
    parser.add_argument("--save", metavar="FILE.nc", help="save the fit")
    parser.add_argument(
        "--no-data", action="store_true", help="omit the rows from the saved fit and the report"
    )
    _add_shared_arguments(parser)


def _add_select_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_arguments(parser, "ZellnerSiow()")
    add_argument = parser.add_argument
    add_argument(
        "--always",
        action="append",
        default=[],
        metavar="TERM",
        help="a term in every model; repeatable",
    )
    add_argument(
        "--model-prior",
        choices=["auto", "beta-binomial", "uniform"],
        default="auto",
        help="(default: auto)",
    )
    add_argument(
        "--max-terms", type=int, metavar="N", help="maximum terms per sub-model, excluding --always"
    )
    add_argument(
        "--no-heredity", action="store_true", help="allow interactions without main effects"
    )
    add_argument(
        "--method", choices=["auto", "enumerate", "search"], default="auto", help="(default: auto)"
    )
    add_argument(
        "--top", type=int, default=20, help="models in the JSON and the plot (default: 20)"
    )
    add_argument(
        "--plot", metavar="FILE.png", help="plot the inclusion probabilities and the top models"
    )
    _add_shared_arguments(parser)


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", help="a file from `stanreg fit --save`")
    parser.add_argument("data", help="the new rows")
    parser.add_argument(
        "--kind", choices=["mean", "observation"], default="mean", help="(default: mean)"
    )
    parser.add_argument(
        "--groups",
        choices=["known", "population", "new"],
        default="known",
        help="which group effects to use (default: known)",
    )
    parser.add_argument("-o", "--output", metavar="FILE.csv", help="(default: standard output)")
    _add_shared_arguments(parser)
