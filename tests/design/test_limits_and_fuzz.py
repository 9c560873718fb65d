import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stanreg as sr
from stanreg.design.model_data import build_model_data
from tests.support import run_python, simulate_grouped_data

DATA = simulate_grouped_data(30)
FRAGMENTS = [
    *[
        "y",
        "x",
        "t",
        "g",
        "h",
        "f",
        "w",
        ".",
        "0",
        "1",
        "2",
        "-1",
        "1e999",
        "0.5",
        "'a'",
        '"b"',
        "`x`",
        "`a",
        "b`",
        "``",
        "True",
        "None",
        "é",
        "_c0",
        "__class__",
    ],
    *[
        "+",
        "+",
        "+",
        "-",
        "*",
        ":",
        "/",
        "^",
        "**",
        "|",
        "||",
        "~",
        "(",
        "(",
        ")",
        ")",
        "[",
        "]",
        "{",
        "}",
        ",",
        "=",
        "==",
        ">",
        "&",
        "%in%",
        "%",
        "@",
        ";",
        "#",
        "\\",
        "`",
        "'",
        "\n",
        "lambda",
        "for",
        "if",
        "not",
    ],
    *[
        "s(",
        "C(",
        "I(",
        "log(",
        "poly(",
        "bs(",
        "cr(",
        "cc(",
        "scale(",
        "offset(",
        "np.",
        "contr.sum",
        "by=",
        "k=",
        "df=",
        "levels=",
        "knots=",
    ],
    *[
        "eval(",
        "open(",
        "exec(",
        "print(",
        "__import__(",
        ".real",
        "(1|g)",
        "(x||h)",
        "s(t)",
        "poly(x,2)",
        "C(w>1)",
    ],
]
random_sequences = st.lists(st.sampled_from(FRAGMENTS), max_size=9).map(" ".join)
nested_expressions = st.recursive(
    st.sampled_from(FRAGMENTS[:24]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from("+-*:/|,^"), inner).map("".join),
        st.tuples(
            st.sampled_from([fragment for fragment in FRAGMENTS if fragment.endswith("(")]), inner
        ).map("{0[0]}{0[1]})".format),
    ),
    max_leaves=6,
)
# The audit hook records only while this list is not empty.
exec_events = []
sys.addaudithook(
    lambda event, args: exec_events.append(args) if event == "exec" and exec_events else None
)


@pytest.mark.slow
@settings(
    max_examples=int(os.environ.get("STANREG_FUZZ_RUNS", "2500")),
    deadline=None,
    derandomize=True,
    database=None,
)
@given(
    st.one_of(st.just("y"), nested_expressions),
    st.one_of(random_sequences, nested_expressions, st.text(max_size=12)),
)
def test_any_formula_returns_a_design_or_raises_stanreg_error(outcome, terms):
    exec_events[:] = [None]
    try:
        design = build_model_data(f"{outcome} ~ {terms}", DATA).design
    except sr.StanregError:
        return
    finally:
        # Libraries generate code too, but none of it would name a column or a builtin like these.
        code_objects = [code for (code,) in exec_events[1:] if not code.co_filename.endswith(".py")]
        evaluated_names = {name for code in code_objects for name in code.co_names} & {
            *DATA,
            "open",
            "eval",
            "print",
        }
        exec_events.clear()
        assert not evaluated_names, "formula text was executed"
    assert design.roles.keys() <= set(DATA)


@pytest.mark.slow
def test_exceeding_a_limit_raises_within_cpu_and_memory_bounds():
    code = """
import resource, numpy as np, pandas as pd, stanreg as sr
names = [f"x{k}" for k in range(40)]
D = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 41)), columns=["y", *names])
D["a"], D["b"] = [f"a{k % 2000}" for k in range(4000)], [f"b{k % 1999}" for k in range(4000)]
sr.fit("y ~ x0", D, method="gibbs", seed=1)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
for terms, options in [
    ("*".join(names), {}), (f"({'+'.join(names)})**40", {}), ("a * b", {}), (":".join(names), {}),
    ("x0+" * 10**6 + "x1", {}), ("(" * 5000 + "x0" + ")" * 5000, {}),
    ("I(" * 5000 + "x0" + ")" * 5000, {}),
    ("I(" + "x0+" * 20000 + "x0)", {}), ("poly(x0, 1000000000)", {}), ("bs(x0, df=1000000000)", {}),
    ("s(x0, k=1000000)", {}), ("I(x0 + 9**9**9**9)", {}), ("(a | b)", {}), ("s(x0, by=a)", {}),
    ("+".join(names * 1000), {"draws": 10**9}), ("x0", {"chains": 10**6}),
]:
    try:
        sr.fit("y ~ " + terms, D, **options)
    except sr.StanregError as error:
        print(str(error)[:150].replace("\\n", " "))
"""
    process = run_python(code)
    assert (process.returncode, len(process.stdout.splitlines())) == (0, 16), (
        process.stdout + process.stderr[-2000:]
    )
