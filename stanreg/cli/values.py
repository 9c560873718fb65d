"""Conversion of command-line options to the arguments of the Python API."""

import ast
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import stanreg as sr
from stanreg.data.files import TableFile
from stanreg.utils.exceptions import StanregError, build_unknown_name_error

# The classes that --prior, --sigma, --scales and --errors can name.
_DISTRIBUTION_CLASSES = (
    sr.Flat,
    sr.GPrior,
    sr.HyperG,
    sr.Normal,
    sr.ZellnerSiow,
    sr.Student,
    sr.HalfT,
    sr.InverseGamma,
)
_NAMED_CONSTANTS = {"inf": math.inf, "n": "n"}


def parse_specification(text: str | None) -> Any:
    """Parse a number, or a call with literal arguments such as "GPrior(20)", without `eval`."""
    if text is None:
        return None
    class_name, parenthesis, argument_text = text.strip().removeprefix("sr.").partition("(")
    try:
        return float(text)
    except ValueError:
        classes = {cls.__name__.lower(): cls for cls in _DISTRIBUTION_CLASSES}
    distribution_class = classes.get(class_name.strip().lower().replace("-", "").replace("_", ""))
    if distribution_class is None:
        known_names = [cls.__name__ for cls in _DISTRIBUTION_CLASSES]
        raise build_unknown_name_error("prior", class_name, known_names)
    try:
        call = ast.parse(f"f({argument_text if parenthesis else ')'}", mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise SyntaxError("it is not a single call")
        keywords = {
            str(keyword.arg): _evaluate_constant(keyword.value) for keyword in call.keywords
        }
        return distribution_class(*map(_evaluate_constant, call.args), **keywords)
    except StanregError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError) as error:
        cause = str(error).replace(".__init__", "").partition(" on line")[0]
        raise StanregError(
            f'{text!r} cannot be read ({cause}). Write it like "GPrior(20)".'
        ) from error


def _evaluate_constant(node: ast.expr) -> Any:
    if isinstance(node, ast.Name) and node.id in _NAMED_CONSTANTS:
        return _NAMED_CONSTANTS[node.id]
    return ast.literal_eval(node)


def build_table_file(arguments: Namespace) -> TableFile:
    """Build the `TableFile` for the `data` argument and the file-format options."""
    sep = {"tab": "\t", "\\t": "\t"}.get(arguments.sep, arguments.sep)
    options = arguments.decimal, arguments.encoding, arguments.skip, arguments.sheet
    names = arguments.names and [name.strip() for name in arguments.names.split(",")]
    codes = arguments.na_values and ",".join(arguments.na_values).split(",")
    na_values = codes and [code.strip() for code in codes if code.strip()]
    path = Path(arguments.data).expanduser()
    return TableFile(path, sep, *options, arguments.header, names, na_values, arguments.skip_footer)
