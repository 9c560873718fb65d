"""`check_program`, which runs a Stan program on small designs against their exact posteriors."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stanreg.diagnostics.check import check_draws
from stanreg.diagnostics.result import Check
from stanreg.distributions.coefficient_priors import GPrior
from stanreg.distributions.draws import Draws
from stanreg.distributions.gaussian_prior import CoefficientPrior
from stanreg.distributions.resolved_priors import resolve_priors, validate_priors
from stanreg.distributions.scale_priors import HalfT, InverseGamma, resolve_sigma_prior
from stanreg.exact.posterior import ExactPosterior
from stanreg.models.custom_program import CustomProgramModel
from stanreg.models.program_interface import merge_user_data, validate_user_data
from stanreg.models.stan_job import StanJob
from stanreg.testing import designs
from stanreg.testing.compilation import compile_program
from stanreg.testing.multiplicity import correct_for_case_count
from stanreg.testing.program_result import combine_checks
from stanreg.utils import validation
from stanreg.utils.exceptions import StanregError

_CHAIN_COUNT = 4
_MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 2000, 25_000  # per chain
_TARGET_ESS = 1500  # a missing Jacobian is then about 9 Monte Carlo SEs on each small design
_MAX_RESOLVABLE_G = 400
_MAX_THIN = 32
_ADAPT_DELTAS = (0.9, 0.99, 0.999)
_INFORMATIVE_G = 2.0
_INFORMATIVE_DF = 5.0
_INFORMATIVE_RECIPE = designs.DesignRecipe("informative priors", 8, 0, 1.0, 3.0)


@dataclass(frozen=True)
class _Case:
    """One data set, with the program's job on it and its exact posterior."""

    job: StanJob
    exact: ExactPosterior
    description: str

    @property
    def row_count(self) -> int:
        """The number of rows in its check's table: the parameters and their joint shape."""
        return len(self.exact.terms) + len(self.exact.scales) + 1


def check_program(
    path: str | os.PathLike[str],
    *,
    prior: CoefficientPrior,
    sigma: float | InverseGamma | HalfT | None,
    seed: int | None = None,
    term_count: int | None = None,
    stan_data: Mapping[str, Any] | None = None,
) -> Check:
    """Check a Stan program for linear regression against exact posteriors, on small designs.

    The designs are scaled to the priors, so that an error in a weak prior is also detected. A run
    with divergences or a low ESS is repeated with a smaller step size or more iterations.

    Parameters
    ----------
    path : str or path
        A Stan file that reads any entries of `stanreg.build_stan_data`, and outputs `beta`, and
        `sigma` unless it is known. The first column of X is all ones.
    prior : Flat, GPrior or Normal
        The prior on the coefficients that the program is meant to have.
    sigma : float, InverseGamma, HalfT or None
        The known σ, or the prior on it that the program is meant to have. None is p(σ²) ∝ 1/σ².
    seed : int, optional
        The sampler's seed. By default one is generated, and stated in the verdict.
    term_count : int, optional
        The length of `beta`, for a program that has a fixed one. By default it varies between the
        designs, unless `prior` holds a value for each term.
    stan_data : mapping, optional
        Further data entries, which are the same for every design.

    Returns
    -------
    Check
        One verdict for all designs. The table is indexed by parameter and design.

    Raises
    ------
    StanregError
        If an argument is invalid, or the program does not compile, fails or lacks an output.

    Examples
    --------
    >>> import stanreg as sr
    >>> path = sr.fit("weight ~ age", sr.datasets.fto(), sigma=2, program="textbook").stan_file
    >>> sr.testing.check_program(path, prior=sr.GPrior(20), sigma=2, seed=1).passed
    True
    """
    if not isinstance(path, str | os.PathLike):
        raise StanregError(f"path must be the path of a Stan file; got {path!r}.")
    validate_priors(prior, sigma)
    seed, user_data = validation.resolve_seed(seed), validate_user_data(stan_data)
    if term_count is not None:
        term_count = validation.validate_integer("term_count", term_count, 1, 100)
    terms, rng = designs.choose_terms(prior, term_count), np.random.default_rng(seed)

    def build_case(recipe: designs.DesignRecipe, prior: Any, sigma: Any, note: str = "") -> _Case:
        model_data = designs.generate_data(recipe, prior, resolve_sigma_prior(sigma), terms)
        priors = resolve_priors(model_data, prior, sigma)
        model = CustomProgramModel(model_data, priors, os.fspath(path))
        job = model.build_stan_job(rng)
        job = replace(job, data=merge_user_data(job.data, user_data))
        return _Case(job, model.exact, f"n = {job.data['n']}, p = {job.data['p']}{note}")

    cases = {recipe.name: build_case(recipe, prior, sigma) for recipe in designs.RECIPES}
    job, note = cases[designs.FEW_ROWS.name].job, ""
    compile_program(job.program)  # shows progress, which the many short runs do not
    # An entry that the program reads gets an informative value. A constant needs more draws.
    draw_counts: dict[str, float] = {}
    if isinstance(prior, GPrior):
        if _depends_on_entry(job, "g", _INFORMATIVE_G):
            prior, note = replace(prior, g=_INFORMATIVE_G), f", g = {_INFORMATIVE_G:g}"
        else:
            conflict = cases[designs.CONFLICT.name] = build_case(
                designs.STRONG_CONFLICT, prior, sigma
            )
            # With g + 1 for g, an unknown σ is off by about 4.5/g SD on this design.
            if conflict.exact.scales and (g := conflict.job.data["g"]) <= _MAX_RESOLVABLE_G:
                draw_counts[designs.CONFLICT.name] = 1.5 * (g + 2) ** 2
    if isinstance(sigma, InverseGamma) and sigma.df > 0 and sigma.variance != 0:
        if _depends_on_entry(job, "nu0", _INFORMATIVE_DF):
            sigma, note = replace(sigma, df=_INFORMATIVE_DF), f"{note}, nu0 = {_INFORMATIVE_DF:g}"
        else:  # Without its Jacobian, σ is off by about 1/√(2 df) SD.
            draw_counts[designs.FEW_ROWS.name] = 120 * sigma.df
    if note:
        cases[_INFORMATIVE_RECIPE.name] = build_case(_INFORMATIVE_RECIPE, prior, sigma, note)

    row_count = sum(case.row_count for case in cases.values())
    checks = {
        name: _check_case(case, rng, draw_counts.get(name, 0), row_count / case.row_count)
        for name, case in cases.items()
    }
    descriptions = {name: case.description for name, case in cases.items()}
    return combine_checks(checks, descriptions, job.program.name, seed)


def _sample(job: StanJob, options: dict[str, Any], shape: tuple[int, int], seed: int) -> Draws:
    from stanreg.cmdstan.chains import run_chains  # assert_matches_exact needs no CmdStanPy

    return job.convert_output(run_chains(job.program, job.data, options, shape, seed, False))


def _depends_on_entry(job: StanJob, name: str, value: float) -> bool:
    """Test whether the program accepts `value` for the entry `name`, and its draws then change.

    Such a program claims to be correct for any value of the entry. One that holds a constant
    instead is tested only at that constant.
    """
    options = job.options | {"iter_warmup": 30}
    original = _sample(job, options, (1, 10), 1)
    try:
        changed = _sample(replace(job, data=job.data | {name: value}), options, (1, 10), 1)
    except StanregError:  # `value` violates a bound that the program declares
        return False
    return not np.array_equal(original.coefficients, changed.coefficients, equal_nan=True)


def _check_case(
    case: _Case, rng: np.random.Generator, requested_draw_count: float, case_count: float
) -> Check:
    """Sample until the chains mix. A mismatch with the exact posterior never causes a rerun."""
    names = tuple(f"beta[{index + 1}]" for index in range(len(case.exact.terms)))
    shape = _CHAIN_COUNT, int(np.clip(requested_draw_count, _MIN_DRAW_COUNT, _MAX_DRAW_COUNT))
    adapt_deltas, thin = list(_ADAPT_DELTAS), 1
    while True:
        options = case.job.options | {
            "metric": "dense_e",
            "adapt_delta": adapt_deltas[0],
            "iter_warmup": 1000 * min(thin, 4),
            "thin": thin,
        }
        draws = _sample(case.job, options, shape, int(rng.integers(2**31)))
        check = check_draws(draws, names, case.exact, options=options)
        check = correct_for_case_count(check, _CHAIN_COUNT, case_count)
        codes = {failure.code for failure in check.failures}
        if "non_finite_draws" in codes:
            return check
        min_ess = check.statistics["min_ess"]
        if "divergences" in codes and len(adapt_deltas) > 1:
            adapt_deltas.pop(0)
        elif thin < _MAX_THIN and ("high_r_hat" in codes or not min_ess >= _TARGET_ESS):
            factor = math.ceil(1.5 * _TARGET_ESS / min_ess) if min_ess > 1 else _MAX_THIN
            # At most 8-fold, because a longer warm-up alone can cure a very low ESS.
            thin = min(thin * min(max(factor, 2), 8), _MAX_THIN)
        else:
            return check
