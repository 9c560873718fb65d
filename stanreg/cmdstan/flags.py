"""The compiler flags of each Stan program. docs/performance.md has the measurements."""

import platform
import sys
from functools import cache

import numpy as np

# A flag that changes CmdStan's own objects, such as STAN_NO_RANGE_CHECKS, would rebuild them inside
# the installation. CXXFLAGS_PROGRAM applies to the program's object alone.
_DEFAULT_FLAGS = ("O=1", "PRECOMPILED_HEADERS=false")
# The shipped programs whose gradient can read every row, so that optimization repays its time.
OPTIMIZED_PROGRAMS = ("crossed.stan", "extended.stan", "student_t.stan")
# The oldest version whose `stanc --O1` is tested on those programs.
_MIN_STANC_OPTIMIZATION_VERSION = (2, 39)
# CmdStan's main.o frees vectors that the program allocates, so Eigen must keep its alignment of 16
# bytes and plain malloc. Eigen's matrix-matrix product needs 32 bytes under AVX whatever these say,
# so an optimized program must not contain one. A test verifies that.
_AVX2_FLAGS = (
    "-mavx2 -mfma -DEIGEN_MAX_ALIGN_BYTES=16 -DEIGEN_MAX_STATIC_ALIGN_BYTES=16 "
    "-DEIGEN_MALLOC_ALREADY_ALIGNED=1"
)
# A make expression that is non-empty if CmdStan is configured with its own instruction set, and so
# perhaps with another alignment. conda's compilers set -march=nocona or -march=core2.
_CONFIGURED_INSTRUCTION_SET = (
    "$(filter-out -march=nocona -march=core2 -march=x86-64,$(filter -march=% -mavx%,$(CXXFLAGS)))"
)


def choose_make_flags(shipped_name: str | None, version: tuple[int, ...]) -> tuple[str, ...]:
    """Choose make's variables for CmdStan `version`. `shipped_name` is None for a user's program.

    The result names any instruction set that it requires, so it can serve as a cache key.
    """
    if shipped_name not in OPTIMIZED_PROGRAMS:
        return _DEFAULT_FLAGS
    program_flags = "CXXFLAGS_PROGRAM=-Wno-ignored-attributes"
    # Elsewhere, as with musl, the Eigen in main.o does not use plain malloc.
    if has_avx2() and (sys.platform == "darwin" or platform.libc_ver()[0] == "glibc"):
        program_flags += f" $(if {_CONFIGURED_INSTRUCTION_SET},,{_AVX2_FLAGS})"
    stanc_flags = ("STANCFLAGS=--O1",) if version >= _MIN_STANC_OPTIMIZATION_VERSION else ()
    return (*_DEFAULT_FLAGS, program_flags, *stanc_flags)


@cache
def has_avx2() -> bool:
    """Test whether this CPU and operating system support AVX2 and FMA, as NumPy detects them."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    features = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return "X86_V3" in features
