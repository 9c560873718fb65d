"""The subcommands. `run_<command>` takes the parsed arguments and returns the exit code."""

import platform
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import stanreg as sr
from stanreg.cli import output, values
from stanreg.cli.destinations import require_safe_outputs
from stanreg.cli.streams import print_text
from stanreg.cmdstan import settings
from stanreg.cmdstan.compiler import (
    compile_program,
    get_executable_path,
    get_program_name,
    is_compiled,
    list_shipped_programs,
)
from stanreg.cmdstan.toolchain import ensure_toolchain, find_toolchain
from stanreg.data.frames import convert_to_frame
from stanreg.data.relatedness_files import read_relatedness
from stanreg.reporting.text import format_summary
from stanreg.utils.exceptions import StanregError
from stanreg.utils.output_paths import OutputKind
from stanreg.utils.threads import get_cpu_count
from stanreg.utils.validation import compute_tail_probabilities, validate_integer

EXIT_FAILED_CHECK = 3


def _build_model_arguments(arguments: Namespace) -> dict[str, Any]:
    """Return the keyword arguments that `sr.fit` and `sr.select` share."""
    return {
        "formula": arguments.formula,
        "data": values.build_table_file(arguments),
        "prior": values.parse_specification(arguments.prior),
        "sigma": values.parse_specification(arguments.sigma),
        "method": arguments.method,
        "weights": arguments.weights,
        "seed": arguments.seed,
    }


def run_fit(arguments: Namespace) -> int:
    """Fit a model, print its summary, and write the requested files."""
    related, id_paths = dict(arguments.relatedness or ()), dict(arguments.relatedness_ids or ())
    for name in id_paths.keys() - related.keys():
        raise StanregError(f"--relatedness-ids {name} needs --relatedness {name} FILE.")
    require_safe_outputs(
        [arguments.data, arguments.program, *related.values(), *id_paths.values()],
        {
            OutputKind.FIT: arguments.save,
            OutputKind.REPORT: arguments.report,
            OutputKind.JSON: arguments.json,
        },
    )
    compute_tail_probabilities(arguments.prob)
    if arguments.save:
        from stanreg.serialization.saved_fit import require_h5py

        require_h5py()
    result = sr.fit(
        **_build_model_arguments(arguments),
        variance=arguments.variance,
        errors="normal"
        if arguments.errors == "normal"
        else values.parse_specification(arguments.errors),
        relatedness={name: read_relatedness(related[name], id_paths.get(name)) for name in related},
        scales=values.parse_specification(arguments.scales),
        chains=arguments.chains,
        draws=arguments.draws,
        program=arguments.program,
        sampler=None if arguments.adapt_delta is None else {"adapt_delta": arguments.adapt_delta},
    )
    try:
        _write_fit_files(result, arguments)
    finally:
        _print_fit(result, arguments)
    check = result.record.check
    return 0 if check is None or check.passed else EXIT_FAILED_CHECK


def _write_fit_files(result: sr.Fit, arguments: Namespace) -> None:
    if arguments.no_data and (arguments.save or arguments.report):
        from stanreg.serialization.redaction import redact_fit_state

        result = sr.Fit(redact_fit_state(result.record))
    if arguments.save:
        result.save(arguments.save)
    if arguments.report:
        result.report(arguments.report, arguments.prob)


def _print_fit(result: sr.Fit, arguments: Namespace) -> None:
    check = result.record.check
    if arguments.json:
        document = {
            "formula": arguments.formula,
            "rows": result.n,
            "dropped": result.record.model_data.statistics.dropped_count,
            "method": arguments.method,
            "seed": result.seed,
            "priors": result.record.priors.describe_priors(result.record.design),
            "prob": arguments.prob,
            "summary": output.convert_to_row_dicts(result.summary(arguments.prob)),
            "exact": result.exact
            and output.convert_to_row_dicts(result.exact.summary(arguments.prob)),
            "log_marginal_likelihood": result.exact and result.exact.log_marginal_likelihood,
            "check": None if check is None else {"passed": check.passed, "verdict": check.verdict},
            "versions": result.record.versions,
        }
        output.write_output(output.encode_json(document), arguments.json, OutputKind.JSON)
    if arguments.json != "-":
        print_text(result.describe(arguments.prob))
        if result.record.design.mean.groups:
            shares = format_summary(result.variance_shares(arguments.prob), arguments.prob)
            print_text(f"\nShares of the variance:\n{shares.rename_axis(None).to_string()}")


def run_select(arguments: Namespace) -> int:
    """Average over sub-models, print the summary, and write the requested files."""
    require_safe_outputs(
        [arguments.data], {OutputKind.JSON: arguments.json, OutputKind.PLOT: arguments.plot}
    )
    image_format = Path(arguments.plot or "").suffix[1:].lower()
    if arguments.plot:
        from stanreg.plotting import canvas

        canvas.validate_image_format(image_format)
    validate_integer("--top", arguments.top, 1)
    compute_tail_probabilities(arguments.prob)
    result = sr.select(
        **_build_model_arguments(arguments),
        model_prior=arguments.model_prior,
        always=arguments.always,
        max_terms=arguments.max_terms,
        heredity=not arguments.no_heredity,
    )
    check = result.check()
    if arguments.plot:
        image = canvas.render_image(result.plot(arguments.top), image_format)
        output.write_output(image, arguments.plot, OutputKind.PLOT)
    if arguments.json:
        document = {
            "formula": arguments.formula,
            "rows": result.n,
            "seed": result.seed,
            "prob": arguments.prob,
            "inclusion": result.inclusion.to_dict(),
            "models": result.top(arguments.top).to_dict("records"),
            "summary": output.convert_to_row_dicts(result.summary(arguments.prob)),
            "check": {"passed": check.passed, "verdict": check.verdict},
        }
        output.write_output(output.encode_json(document), arguments.json, OutputKind.JSON)
    if arguments.json != "-":
        print_text(result.describe(arguments.prob))
    return 0 if check.passed else EXIT_FAILED_CHECK


def run_predict(arguments: Namespace) -> int:
    """Write the new rows and their predictions from a saved fit as CSV."""
    require_safe_outputs(
        [arguments.fit, arguments.data], {OutputKind.PREDICTIONS: arguments.output}
    )
    file = replace(values.build_table_file(arguments), keeps_all_rows=True)
    with ThreadPoolExecutor(1) as pool:
        verbatim_read = pool.submit(convert_to_frame, replace(file, is_verbatim=True))
        saved_fit = sr.load(arguments.fit)
        predicted = saved_fit.predict(file, arguments.kind, arguments.groups, arguments.prob)
    new_rows = verbatim_read.result()
    while predicted.columns.isin(new_rows.columns).any():
        predicted = predicted.add_prefix("predicted_")
    output.write_output(
        output.encode_csv(pd.concat([new_rows, predicted], axis=1)),
        arguments.output,
        OutputKind.PREDICTIONS,
    )
    return 0


def run_check(arguments: Namespace) -> int:
    """Check a Stan program against exact posteriors, and print the verdict."""
    prior, sigma = map(values.parse_specification, (arguments.prior, arguments.sigma))
    check = sr.testing.check_program(
        arguments.program,
        prior=prior,
        sigma=sigma,
        seed=arguments.seed,
        term_count=arguments.term_count,
    )
    print(f"Reference: prior={prior!r}, sigma={sigma!r}\n{check}")
    if arguments.table:
        print(f"\n{check.table.round(3).to_string()}")
    return 0 if check.passed else EXIT_FAILED_CHECK


def run_demo(arguments: Namespace) -> int:
    """Fit the FTO example with NUTS, and print the fit."""
    prior = sr.GPrior(20, shrink_intercept=True)
    mice = sr.datasets.fto()
    result = sr.fit("weight ~ genotype * age", mice, prior=prior, sigma=sr.InverseGamma(1), seed=1)
    print_text("The weights of 20 simulated mice, by FTO genotype and age in weeks.")
    print_text(
        "The priors are the textbook example's, and are more informative than the defaults.\n"
    )
    print_text(str(result))
    return 0 if result.check().passed else EXIT_FAILED_CHECK


def run_setup(arguments: Namespace) -> int:
    """Install CmdStan if it is missing, and compile every shipped program."""
    toolchain = ensure_toolchain()
    for program in list_shipped_programs():
        compile_program(program, toolchain)
    print_text(f"Ready: {len(list_shipped_programs())} programs are compiled.")
    return 0


def run_doctor(arguments: Namespace) -> int:
    """Print the versions, the toolchain and the compilation status of each program."""
    print_text(
        f"stanreg {sr.__version__}, Python {platform.python_version()}, {get_cpu_count()} cores"
    )
    print_text(f"Cache:     {settings.get_cache_directory()}")
    print_text(f"Downloads: {'allowed' if settings.are_downloads_allowed() else 'forbidden'}")
    toolchain = find_toolchain()
    if toolchain is None:
        print_text("CmdStan:   not found. `stanreg setup` or the first NUTS fit installs it.")
        return 0
    version = ".".join(map(str, toolchain.version))
    print_text(f"CmdStan:   {version} in {toolchain.cmdstan}, found through {toolchain.origin}")
    print_text(f"Compiler:  {toolchain.compiler or 'the one that this CmdStan was built with'}")
    for program in list_shipped_programs():
        status = (
            "compiled" if is_compiled(get_executable_path(program, toolchain)) else "not compiled"
        )
        print_text(f"  {get_program_name(program):<30} {status}")
    return 0
