"""The manual's examples run and print the documented output, and its links resolve."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import stanreg as sr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A fenced block, and the text block that directly follows it, which is its output.
CODE_BLOCK = re.compile(
    r"^```(\w*)\n(.*?)^```$(?:\s*^```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL
)
NUMBER = re.compile(r"[-+]?\d(?:,?\d)*(?:\.\d+)?(?:e[-+]?\d+)?")

SLOW_PAGES = {"cli.md", "install.md", "models.md", "testing.md"}


def read_text(path):
    return path.read_text(encoding="utf-8")


def run_commands(source):
    """Run the lines that call stanreg, and return what they print."""
    shell_function = f'stanreg() {{ {shlex.quote(sys.executable)} -m stanreg "$@"; }}; '
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
    output = ""
    for line in source.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "stanreg":
            process = subprocess.run(
                shell_function + line, shell=True, env=env, capture_output=True, encoding="utf-8"
            )
            assert process.returncode == 0, f"{line}\n{process.stdout}{process.stderr}"
            output += process.stdout
        elif program == "make":
            targets = re.findall(r"^([\w-]+):", read_text(ROOT / "Makefile"), re.MULTILINE)
            assert {word for word in arguments if "=" not in word} <= set(targets), line
    return output


def split_tokens(text, keep_numbers):
    return (text if keep_numbers else NUMBER.sub("#", text)).split()


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=pytest.mark.slow if page.name in SLOW_PAGES else ())
        for page in PAGES
    ],
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace = read_text(page), {"__name__": "__main__"}
    for block in CODE_BLOCK.finditer(text):
        language, source, expected = block.groups()
        line_offset, used_values = text.count("\n", 0, block.start(2)), []
        if language == "python":
            code = compile("\n" * line_offset + source, page, "exec")  # keep the line numbers
            with pd.option_context("display.width", 120, "display.max_columns", 20):
                exec(code, namespace)
            plt.close("all")
            output, used_values = capsys.readouterr().out, map(namespace.get, code.co_names)
        elif language == "sh":
            output = run_commands(source)
        else:
            continue
        if expected is not None:
            # Stan's draws differ between machines and versions, even for one seed.
            uses_nuts = "NUTS" in expected or any(
                isinstance(value, sr.Fit) and value.stan_file for value in used_values
            )
            assert split_tokens(output, not uses_nuts) == split_tokens(expected, not uses_nuts), (
                f"{page.name}, line {line_offset}, printed:\n{output}"
            )


def build_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", read_text(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", CODE_BLOCK.sub("", read_text(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in build_anchors(target), link
