"""The exports, their docstrings, and the agreement of docs/api.md with their signatures."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import stanreg as sr
from tests.support import FTO, fit_exact, run_python

ROOT = Path(__file__).parent.parent
REFERENCE = (ROOT / "docs/api.md").read_text(encoding="utf-8")
EXPORTS = {name: getattr(sr, name) for name in sr.__all__}
# The classes that users receive and do not construct, by the prefix of their members in api.md.
RESULT_CLASSES = {
    "fit": sr.Fit,
    "fit.draws": sr.DrawsAccessor,
    "fit.plot": sr.PlotAccessor,
    "fit.exact": sr.ExactPosterior,
    "selection": sr.Selection,
    "check": sr.Check,
    "least_squares": sr.LeastSquares,
    "bootstrap": sr.Bootstrap,
}
# The other members of ExactPosterior, and the methods of the priors, are internal.
EXACT_POSTERIOR_MEMBERS = ("summary", "log_marginal_likelihood")
DOCTEST_MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "stanreg").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def collect_public_objects():
    objects = {f"sr.{name}": value for name, value in EXPORTS.items()}
    objects["sr.datasets.fto"] = sr.datasets.fto
    objects |= {f"sr.testing.{name}": getattr(sr.testing, name) for name in sr.testing.__all__}
    for prefix, result_class in RESULT_CLASSES.items():
        names = [name for name in vars(result_class) if not name.startswith("_")]
        if result_class is sr.ExactPosterior:
            names = EXACT_POSTERIOR_MEMBERS
        objects |= {f"{prefix}.{name}": getattr(result_class, name) for name in names}
    return objects


def is_exception_class(value):
    return inspect.isclass(value) and issubclass(value, Exception)


PUBLIC_OBJECTS = collect_public_objects()
CALLABLES = {
    name: value
    for name, value in PUBLIC_OBJECTS.items()
    if callable(value) and not is_exception_class(value)
}
USER_CALLABLES = [name for name, value in CALLABLES.items() if value not in RESULT_CLASSES.values()]


def get_parameters(function):
    parameters = inspect.signature(function).parameters
    return [parameter for name, parameter in parameters.items() if name != "self"]


def parse_sections(value):
    """Return the text of each numpydoc section of the docstring of `value`, keyed by title."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(value) or "", flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@pytest.mark.parametrize("name", USER_CALLABLES)
def test_docstring_has_parameters_and_result(name):
    value = CALLABLES[name]
    sections = parse_sections(value)
    entries = re.findall(r"^(\w[\w, ]*) : .+\n +\S", sections.get("Parameters", ""), re.MULTILINE)
    documented = [parameter for entry in entries for parameter in entry.split(", ")]
    assert documented == [parameter.name for parameter in get_parameters(value)]
    returns_none = inspect.signature(value).return_annotation in (None, "None")
    if not (inspect.isclass(value) or returns_none):
        assert sections.get("Returns", "").strip()


@pytest.mark.parametrize("name", CALLABLES)
def test_docstring_has_example(name):
    assert ">>> import stanreg as sr\n" in parse_sections(CALLABLES[name]).get("Examples", "")


@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_doctests_pass_and_leave_no_file_or_figure(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.close("all")
    result = doctest.testmod(importlib.import_module(module_name), verbose=False)
    assert result.attempted
    assert not result.failed
    assert not plt.get_fignums()
    assert not list(tmp_path.iterdir())


def test_reference_lists_exactly_the_public_names():
    missing = [name for name in PUBLIC_OBJECTS if not re.search(rf"{re.escape(name)}\b", REFERENCE)]
    assert not missing
    assert set(re.findall(r"\bsr\.(\w+)", REFERENCE)) == set(sr.__all__)


@pytest.mark.parametrize("name", USER_CALLABLES)
def test_reference_matches_signature(name):
    call = re.search(rf"(?<![\w.]){re.escape(name)}\(((?:[^()]|\(\))*)\)", REFERENCE)
    assert call
    documented = get_parameters(eval(f"(lambda {call[1]}: None)", dict(EXPORTS)))
    expected = get_parameters(CALLABLES[name])
    assert documented == [parameter.replace(annotation=parameter.empty) for parameter in expected]


def test_results_are_instances_of_the_exported_classes(mice):
    fit = fit_exact(FTO, mice)
    results = {
        "fit": fit,
        "fit.draws": fit.draws,
        "fit.plot": fit.plot,
        "fit.exact": fit.exact,
        "selection": sr.select(FTO, mice),
        "check": fit.check(),
        "least_squares": sr.ols(FTO, mice),
        "bootstrap": sr.bootstrap(FTO, mice, draws=10),
    }
    for prefix, result_class in RESULT_CLASSES.items():
        assert isinstance(results[prefix], result_class), prefix


def test_import_loads_no_numerical_library():
    source = (
        "import sys, stanreg as sr; sr.__version__, sr.StanregError\n"
        "print({'numpy', 'pandas', 'scipy', 'matplotlib'} & set(sys.modules))"
    )
    assert run_python(source).stdout == "set()\n"
