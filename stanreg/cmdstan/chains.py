"""Running NUTS chains through `CmdStanModel.sample`. The only module that imports CmdStanPy.

Each chain has its own call of `sample`. A single call for all chains would report a failed chain
only after the others had finished, and would start its queued chains after an interrupt.
"""

import re
import shutil
import signal
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, override

import numpy as np

from stanreg.cmdstan.compiler import (
    compile_program,
    get_program_name,
    read_parameter_names,
    restore_program_name,
)
from stanreg.cmdstan.isolation import block_polars_import, isolate_cmdstanpy
from stanreg.cmdstan.options import select_chain_options
from stanreg.cmdstan.output import DrawCounter, StanOutput, read_console_messages, read_draws
from stanreg.cmdstan.scheduler import run_in_parallel
from stanreg.cmdstan.toolchain import Toolchain, ensure_toolchain
from stanreg.utils import progress
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items
from stanreg.utils.temporary_paths import create_temporary_path
from stanreg.utils.threads import get_cpu_count


@contextmanager
def _convert_temporary_directory_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StanregError(
            f"No temporary directory can be created ({error}). Set TMPDIR to a writable directory "
            "that has free space and no comma in its path, and restart Python."
        ) from error


# Importing CmdStanPy creates a temporary directory.
with _convert_temporary_directory_errors(), warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # about bars that are not used here
    from cmdstanpy import CmdStanModel, write_stan_json


_SMALL_DATA_SIZE = 10_000


def run_chains(
    program: Path,
    data: Mapping[str, Any],
    options: Mapping[str, Any],
    shape: tuple[int, int],
    seed: int,
    show_progress: bool | None,
) -> StanOutput:
    """Draw `shape` = (chains, draws). Raise `StanregError` if any chain fails.

    `options` are a model's defaults, or the result of `merge_sampler_options`.
    """
    chain_count, draw_count = shape
    common_options = {"sig_figs": 8, **options}
    worker_count = common_options.pop("parallel_chains", None) or _choose_worker_count(data)
    common_options["iter_sampling"] = draw_count * options.get("thin", 1)
    chain_options = select_chain_options(common_options, chain_count)
    with isolate_cmdstanpy():
        toolchain = ensure_toolchain(show_progress)
        model = _load_model(compile_program(program, toolchain, show_progress))
        _validate_init_names(chain_options, program, toolchain)
        with (
            _create_run_directory() as run_directory,
            progress.create_progress_bar(
                "Sampling", chain_count * draw_count, show_progress
            ) as bar,
        ):
            data_file = _write_json(run_directory / "data.json", data, "Stan's data")
            for index, values in enumerate(chain_options):
                if isinstance(inits := values.get("inits"), Mapping):
                    path = run_directory / f"inits-{index}.json"
                    values["inits"] = _write_json(path, inits, "inits")
            counters = [DrawCounter(run_directory / str(index)) for index in range(chain_count)]
            finished_indices: set[int] = set()

            def run_chain(index: int) -> tuple[list[str], FloatArray]:
                values = chain_options[index] | {"data": data_file, "seed": seed}
                output_directory = counters[index].output_directory
                try:
                    csv_file = _sample_chain(model, index + 1, output_directory, values)
                except StanregError as error:
                    message = restore_program_name(str(error), program)
                    raise StanregError(f"{get_program_name(program)}: {message}") from error
                finished_indices.add(index)
                result = read_draws(csv_file)
                csv_file.unlink()
                return result

            def update_progress() -> None:
                if show_progress is not False:
                    counts = (
                        draw_count if index in finished_indices else counter.count_draws()
                        for index, counter in enumerate(counters)
                    )
                    bar.update(sum(counts) - bar.n)

            results = run_in_parallel(
                run_chain, chain_count, worker_count, run_directory, update_progress
            )
    draws = np.stack([values for _, values in results])
    return StanOutput(results[0][0], draws, ".".join(map(str, toolchain.version)))


def _choose_worker_count(data: Mapping[str, Any]) -> int:
    """Use two workers per core for small data, to overlap the startup of short chains."""
    is_small = sum(np.size(value) for value in data.values()) < _SMALL_DATA_SIZE
    return 2 * get_cpu_count() if is_small else get_cpu_count()


class _CachedInfoModel(CmdStanModel):
    """A model that caches `exe_info`, whose subprocess adds 20% to a short chain."""

    _cached_info: dict[str, str] | None = None

    @override
    def exe_info(self) -> dict[str, str]:
        if self._cached_info is None:
            self._cached_info = super().exe_info()
        return self._cached_info


@lru_cache(maxsize=64)
def _load_model(executable: Path) -> CmdStanModel:
    return _CachedInfoModel(exe_file=executable)


def _validate_init_names(
    chain_options: list[dict[str, Any]], program: Path, toolchain: Toolchain
) -> None:
    """Reject initial values for names outside `parameters`, which CmdStan would ignore."""
    inits = [options.get("inits") for options in chain_options]
    names = {name for values in inits if isinstance(values, Mapping) for name in values}
    if not names:
        return
    parameters = read_parameter_names(program, toolchain)
    if unknown_names := names.difference(parameters):
        raise StanregError(
            f"inits sets {format_items(sorted(unknown_names, key=str))}, but the parameters of "
            f"{get_program_name(program)} are {format_items(parameters, 30)}. The default "
            'programs sample transformed coordinates; program="textbook" takes the coefficients '
            "as 'beta'."
        )


@contextmanager
def _create_run_directory() -> Iterator[Path]:
    with ExitStack() as stack:
        with _convert_temporary_directory_errors():
            # CmdStan splits an output path at commas, and CmdStanPy resolves any symlink in it.
            parent = Path(tempfile.gettempdir()).resolve()
            if "," in str(parent):
                parent = Path("/tmp").resolve()
            run_directory = stack.enter_context(create_temporary_path(parent, is_directory=True))
        yield run_directory


def _write_json(path: Path, values: Mapping[str, Any], description: str) -> str:
    try:
        write_stan_json(str(path), values)
    except OSError as error:
        raise StanregError(
            f"{description} cannot be written to {path}: {error.strerror}. Free some space, or set "
            "TMPDIR to another directory."
        ) from error
    except (TypeError, ValueError) as error:
        raise StanregError(f"{description} cannot be written to {path}: {error}") from error
    return str(path)


@block_polars_import()
def _sample_chain(
    model: CmdStanModel, chain_id: int, output_directory: Path, options: Mapping[str, Any]
) -> Path:
    """Run one chain, and return its CSV file, whose number of draws CmdStanPy has verified."""
    try:
        result = model.sample(
            chains=1,
            chain_ids=[chain_id],
            output_dir=output_directory,
            show_progress=False,
            **options,
        )
    except RuntimeError as error:
        raise StanregError(_describe_failure(error, chain_id, output_directory)) from error
    except (OSError, ValueError) as error:
        raise StanregError(
            f"The output of chain {chain_id} cannot be read ({error}). Check the free space in "
            f"{output_directory.parent.parent}."
        ) from error
    return Path(result.csv_files[0])


def _describe_failure(error: RuntimeError, chain_id: int, output_directory: Path) -> str:
    # CmdStanPy reports the return code only in its message, as -1 if it obtained none.
    match = re.search(r"retcodes=\[(-?\d+)\]", str(error))
    return_code = int(match[1]) if match else -1
    if return_code == -1:
        return (
            f"Chain {chain_id} could not be run. The working directory must exist, "
            f"STANREG_CACHE_DIR must allow programs to run, and {output_directory.parent.parent} "
            f"must have free space. CmdStanPy said:\n{error}"
        )
    if return_code == -signal.SIGXFSZ or not _has_free_space(output_directory):
        return (
            f"Chain {chain_id} cannot write its draws in {output_directory.parent.parent}. Free "
            "some space, or set TMPDIR to another directory."
        )
    outcome = "was killed by signal" if return_code < 0 else "failed with code"
    messages = read_console_messages(output_directory)
    return f"Chain {chain_id} {outcome} {abs(return_code)}. Stan said:\n{messages}"


def _has_free_space(directory: Path) -> bool:
    return directory.is_dir() and shutil.disk_usage(directory).free > 0
