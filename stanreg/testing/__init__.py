"""Tests of Stan programs and of samplers, for use with pytest or any other test runner."""

from stanreg.testing.assertions import assert_matches_exact
from stanreg.testing.compilation import compile_program
from stanreg.testing.program_check import check_program

__all__ = ["assert_matches_exact", "check_program", "compile_program"]
