"""The benchmark cases, with their peers and targets.

An expensive case runs only the peer that is expected to be fastest.
"""

from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files

from benchmarks.contenders import (
    define_bambi,
    define_bambi_refit,
    define_baseline,
    define_bms,
    define_command,
    define_lmer,
    define_mcmcregress,
    define_process,
    define_rstanarm,
    define_stanreg,
    define_statsmodels,
    define_textbook,
)
from benchmarks.datasets import DatasetSpec
from benchmarks.schema import Case, MemoryLimit

SMALL, MEDIUM, LARGE = DatasetSpec(20, 3), DatasetSpec(10_000, 20), DatasetSpec(200_000, 50)


def generate_fixed_effects_cases() -> Iterator[Case]:
    """Yield the cases of fixed-effects models, for each method and data size."""
    design_memory_limit = MemoryLimit(
        3 * 8 * LARGE.row_count * (LARGE.predictor_count + 1) / 1e6, "extra"
    )
    for data, target, memory in (
        (SMALL, 10, None),
        (MEDIUM, 5, None),
        (LARGE, 50, design_memory_limit),
    ):
        size = f"{data.row_count}x{data.predictor_count + 1}"
        peers = (define_rstanarm("stan_glm", data),)
        if data != LARGE:
            peers += (define_textbook(data), define_bambi("fit", data))
        yield Case(f"fixed/nuts-{size}", define_stanreg("fit", data), peers, target, memory)
        for method in ("exact", "gibbs"):
            subject = define_stanreg("fit", data, method=method)
            yield Case(
                f"fixed/{method}-{size}", subject, (define_mcmcregress(data),), memory=memory
            )
    # On small data, compilation dominates Bambi's time, and `Model.fit` cannot skip it.
    yield Case("fixed/refit-20x4", define_stanreg("fit", SMALL), (define_bambi_refit(SMALL),), 10)


def generate_least_squares_cases() -> Iterator[Case]:
    """Yield the cases of least squares and exact summaries."""
    peers = (define_statsmodels("run_ols", LARGE),)
    yield Case("ols/ols-200000x51", define_stanreg("run_ols", LARGE), peers, 3)
    robust = (
        define_stanreg("run_ols", LARGE, cov="HC3"),
        (define_statsmodels("run_ols", LARGE, cov_type="HC3"),),
    )
    yield Case("ols/hc3-200000x51", *robust)
    yield Case("ols/exact-200000x51", define_stanreg("summarize_exact", LARGE), peers, 3)


def generate_shape_cases() -> Iterator[Case]:
    """Yield the cases with many terms, levels or draws, and with unbalanced groups."""
    for name, data, formula, draws in (
        ("500-terms", DatasetSpec(2_000, 499), "y ~ {x}", 1000),
        ("300-levels", DatasetSpec(3_000, 3, "groups", 300), "y ~ {x} + g", 1000),
        ("100000-draws", DatasetSpec(1_000, 5), "y ~ {x}", 25_000),
    ):
        subject = define_stanreg("fit", data, formula)
        peer = define_rstanarm("stan_glm", data, formula)
        peer = replace(peer, draws=draws, timeout=45)
        yield Case(f"shapes/{name}", replace(subject, draws=draws), (peer,))
    model = DatasetSpec(2_000, 3, "unequal", 100), "y ~ {x} + (1 | g)"
    yield Case(
        "shapes/unequal-groups", define_stanreg("fit", *model), (define_bambi("fit", *model),)
    )


def generate_analysis_cases() -> Iterator[Case]:
    """Yield the post-estimation cases."""
    large_data, memory_limit = DatasetSpec(1_000_000, 10), MemoryLimit(1000, "extra")
    yield Case(
        "analysis/predict-1M-nuts", define_stanreg("predict", large_data), memory=memory_limit
    )
    exact = define_stanreg("predict", large_data, method="exact")
    peers = (define_statsmodels("predict", large_data),)
    yield Case("analysis/predict-1M-exact", exact, peers, memory=memory_limit)
    model = DatasetSpec(5_000, 0, "slopes"), "y ~ g * t"
    for task, name in (("predict", "predict-5000"), ("compute_contrast", "contrast")):
        yield Case(
            f"analysis/{name}", define_stanreg(task, *model), (define_bambi(task, *model),), 10
        )
    # One array of draws × rows would take 3,200 MB.
    loo = replace(define_stanreg("compute_loo", DatasetSpec(100_000, 10)), repeats=1)
    yield Case("analysis/loo-100000", loo, memory=memory_limit)
    # Each level of g is nested in one of h.
    model = (
        DatasetSpec(20_000, 3, "nested", 1_000, second_group_count=100),
        "y ~ {x} + (1 | h) + (1 | g)",
    )
    loo = replace(define_stanreg("compute_loo", *model), repeats=1)
    yield Case("analysis/loo-nested-20000", loo, memory=memory_limit)
    for task, name in (
        ("run_bootstrap", "bootstrap"),
        ("compute_trend", "trend"),
        ("update_fit", "update"),
        ("save_and_load", "save-and-load"),
        ("write_report", "report"),
    ):
        yield Case(f"analysis/{name}-10000", define_stanreg(task, MEDIUM))


def generate_mixed_cases() -> Iterator[Case]:
    """Yield the cases of mixed and distributional models."""
    intercepts = "y ~ {x} + (1 | g)"
    for name, data, formula, options, target in (
        ("intercepts-10000", DatasetSpec(10_000, 5, "groups", 1_000), intercepts, {}, 30),
        (
            "student-10000x21",
            DatasetSpec(10_000, 20, "student"),
            "y ~ {x}",
            {"errors": "student"},
            3,
        ),
        ("slopes-2000", DatasetSpec(2_000, 3, "slopes", 100), "y ~ {x} + t + (1 + t | g)", {}, 3),
        ("crossed-2000", DatasetSpec(2_000, 3, "crossed", 100), f"{intercepts} + (1 | h)", {}, 3),
        ("variance-5000", DatasetSpec(5_000, 5, "variance"), "y ~ {x}", {"variance": "~ g + t"}, 2),
    ):
        subject = define_stanreg("fit", data, formula, **options)
        peer = define_bambi("fit", data, formula, **options)
        yield Case(f"mixed/{name}", subject, (peer,), target)
        if options:  # the ratios nearest 1 are also measured with Bambi's compilation
            yield Case(
                f"mixed/refit-{name}",
                subject,
                (define_bambi_refit(data, formula, **options),),
                target,
            )
    model = DatasetSpec(500, 3, "curve"), "y ~ {x} + s(t)"
    yield Case(
        "mixed/spline-500", define_stanreg("fit", *model), (define_rstanarm("stan_gamm4", *model),)
    )
    related_data = DatasetSpec(3_000, 9, "related", 3_000)
    subject = define_stanreg("fit_related", related_data)
    yield Case(
        "mixed/relatedness-3000",
        subject,
        (define_baseline("one eigh", "compute_eigh", related_data),),
        1 / 6,
    )
    subject = define_stanreg("fit", DatasetSpec(1_000_000, 5, "groups", 50_000), intercepts)
    yield Case("mixed/intercepts-1M", subject, memory=MemoryLimit(4000, "total"))


def generate_row_likelihood_cases() -> Iterator[Case]:
    """Yield further shapes of the models whose gradient reads every row."""
    fixed, grouped = "y ~ {x}", "y ~ {x} + (1 | g)"
    student, variance = {"errors": "student"}, {"variance": "~ t"}
    for name, data, formula, options in (
        ("student-200x4", DatasetSpec(200, 3, "student"), fixed, student),
        ("student-2000x101", DatasetSpec(2_000, 100, "student"), fixed, student),
        ("student-groups-5000", DatasetSpec(5_000, 5, "student-groups", 200), grouped, student),
        ("variance-200x4", DatasetSpec(200, 3, "variance"), fixed, variance),
        ("variance-2000x51", DatasetSpec(2_000, 50, "variance"), fixed, variance),
        ("variance-groups-5000", DatasetSpec(5_000, 5, "variance-groups", 200), grouped, variance),
    ):
        subject = define_stanreg("fit", data, formula, **options)
        yield Case(f"rows/{name}", subject, (define_bambi("fit", data, formula, **options),), 2)


def generate_crossed_cases() -> Iterator[Case]:
    """Yield the cases of two large grouping factors."""
    formula = "y ~ {x} + (1 | g) + (1 | h)"
    insteval = DatasetSpec(73_421, 1, "insteval")
    subject = define_stanreg("fit", insteval, formula)
    peer = replace(define_bambi("fit", insteval, formula, sparse=True), timeout=300)
    yield Case("crossed/insteval", subject, (peer,), 8, MemoryLimit(1500, "total"))
    yield Case("crossed/insteval-lmer", subject, (define_lmer(insteval, formula),), 1 / 6)
    data = DatasetSpec(30_000, 1, "crossed", 1_400, second_group_count=450)
    peers = (define_lmer(data, formula),)
    yield Case("crossed/30000-lmer", define_stanreg("fit", data, formula), peers, 1 / 8)
    data = DatasetSpec(20_000, 1, "nested", 1_000, second_group_count=100)
    peers = (define_bambi("fit", data, formula),)
    yield Case("crossed/nested-20000", define_stanreg("fit", data, formula), peers)
    small, large = (
        DatasetSpec(100_000 * k, 1, "crossed", 5_000 * k, second_group_count=500 * k)
        for k in (1, 10)
    )
    baseline = replace(define_stanreg("fit", small, formula), label="stanreg, a tenth of the rows")
    subject = replace(define_stanreg("fit", large, formula), timeout=900)
    yield Case("crossed/1M", subject, (baseline,), 1 / 12, MemoryLimit(6000, "total"))


def generate_selection_cases() -> Iterator[Case]:
    """Yield the model selection cases."""
    data = DatasetSpec(200, 20)
    g_prior = define_stanreg("select", data, g="n")
    yield Case("select/g-prior-2^20", g_prior, (define_bms(data),), 50)
    peers = (replace(g_prior, label="stanreg, g-prior"),)
    yield Case("select/zellner-siow-2^20", define_stanreg("select", data), peers, 1 / 3)
    subject = define_stanreg("select", DatasetSpec(200, 25), g="n")
    yield Case("select/g-prior-2^25", subject, memory=MemoryLimit(2000, "total"))
    subject = define_stanreg("select", DatasetSpec(200, 50), max_terms=3)
    yield Case("select/3-of-50-terms", subject)
    yield Case("select/search-100-terms", define_stanreg("select", DatasetSpec(500, 100)))


def generate_partitioned_cases() -> Iterator[Case]:
    """Yield the cases of partitioned Parquet data."""
    small_data, large_data = (
        DatasetSpec(500_000, 20, file_format="parquet", file_count=count) for count in (10, 100)
    )
    for name, data in (("5M", small_data), ("50M", large_data)):
        peers = (define_baseline("pyarrow read", "read_parquet", data),)
        yield Case(
            f"parquet/{name}", define_stanreg("fit", data), peers, 1 / 3, MemoryLimit(1500, "total")
        )
    peers = (replace(define_stanreg("fit", small_data), label="stanreg, 5M rows"),)
    yield Case("parquet/scaling", define_stanreg("fit", large_data), peers, 1 / 10)


def generate_scaling_cases() -> Iterator[Case]:
    """Yield the scaling cases, whose target is 10 times the rows in 12 times the duration."""
    for name, data, formula in (
        ("fixed", LARGE, "y ~ {x}"),
        ("intercepts", DatasetSpec(100_000, 5, "groups", 5_000), "y ~ {x} + (1 | g)"),
    ):
        large_data = replace(data, row_count=10 * data.row_count, group_count=10 * data.group_count)
        baseline = replace(
            define_stanreg("fit", data, formula), label="stanreg, a tenth of the rows"
        )
        memory = MemoryLimit(4000, "total")
        yield Case(
            f"scale/{name}-10x",
            define_stanreg("fit", large_data, formula),
            (baseline,),
            1 / 12,
            memory,
        )


def generate_cli_cases() -> Iterator[Case]:
    """Yield the command-line cases."""
    small, large = (
        DatasetSpec(200, 10, file_format="csv"),
        DatasetSpec(200_000, 20, file_format="csv"),
    )
    fit = ("fit", "{csv}", "{formula}")
    yield Case("cli/fit-200", define_command(small, *fit))
    yield Case("cli/fit-200000", define_command(large, *fit))
    save = ("-m", "stanreg", *fit, "--save", "fit.nc")
    yield Case(
        "cli/predict-200000", define_command(large, "predict", "fit.nc", "{csv}", before=save)
    )
    yield Case("cli/select-200", define_command(small, "select", "{csv}", "{formula}"))


def generate_startup_cases() -> Iterator[Case]:
    """Yield the cases of import and startup time."""
    stanreg_script = (
        "import stanreg as sr; print(sr.fit('weight ~ genotype * age', sr.datasets.fto()))"
    )
    bambi_script = (
        "import sys, arviz, bambi, pandas; "
        "model = bambi.Model('weight ~ genotype * age', pandas.read_csv(sys.argv[1])); "
        "print(arviz.summary(model.fit(inference_method='nutpie', chains=4, cores=2)))"
    )
    fto = str(files("stanreg") / "datasets" / "fto.csv")
    yield Case("start/import", define_process(SMALL, "-c", "import stanreg"))
    peers = (define_process(SMALL, "-c", bambi_script, fto, tool="Bambi"),)
    yield Case("start/new-process", define_process(SMALL, "-c", stanreg_script), peers, 7)
    first_fit = define_process(SMALL, "-c", stanreg_script, empty_cache=True)
    yield Case("start/empty-cache", replace(first_fit, warm_up=False, repeats=1, timeout=300))


CASE_GENERATORS = (
    generate_fixed_effects_cases,
    generate_least_squares_cases,
    generate_shape_cases,
    generate_analysis_cases,
    generate_mixed_cases,
    generate_row_likelihood_cases,
    generate_crossed_cases,
    generate_selection_cases,
    generate_partitioned_cases,
    generate_scaling_cases,
    generate_cli_cases,
    generate_startup_cases,
)
CASES = [case for generate_cases in CASE_GENERATORS for case in generate_cases()]
