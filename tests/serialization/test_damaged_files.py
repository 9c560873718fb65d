"""A damaged file is refused, and neither hangs nor crashes the process that loads it."""

import numpy as np
import pytest

import stanreg as sr
from stanreg.serialization.format_1 import reader
from tests.serialization.write_fixtures import FIXTURE_DIRECTORY

FORMAT_1_PATH = FIXTURE_DIRECTORY / "format-1-plain.nc"
FORMAT_2_PATH = FIXTURE_DIRECTORY / "format-2/failed-check.nc"


@pytest.fixture(autouse=True)
def shorten_timeout(monkeypatch):
    monkeypatch.setattr(reader, "BASE_TIMEOUT_SECONDS", 2.0)


def flip_bit(source, target, offset, bit):
    content = bytearray(source.read_bytes())
    content[offset] ^= 1 << bit
    target.write_bytes(content)
    return target


@pytest.mark.parametrize("source", [FORMAT_1_PATH, FORMAT_2_PATH])
@pytest.mark.parametrize("offset", [24, 25])
def test_damaged_global_heap_is_refused(source, offset, tmp_path):
    path = flip_bit(source, tmp_path / "fit.nc", source.read_bytes().index(b"GCOL") + offset, 3)
    with pytest.raises(sr.StanregError, match="damaged"):
        sr.load(path)


def test_format_2_refuses_any_flipped_bit(tmp_path):
    rng, size = np.random.default_rng(0), FORMAT_2_PATH.stat().st_size
    for offset in [*rng.integers(size, size=400), 0, -23, -22, -9, -8, -1]:
        with pytest.raises(sr.StanregError, match="damaged"):
            sr.load(flip_bit(FORMAT_2_PATH, tmp_path / "fit.nc", offset, rng.integers(8)))


@pytest.mark.parametrize("size", [0, 10, -22, -1])
def test_format_2_refuses_truncation(size, tmp_path):
    (tmp_path / "fit.nc").write_bytes(FORMAT_2_PATH.read_bytes()[:size])
    with pytest.raises(sr.StanregError, match="damaged"):
        sr.load(tmp_path / "fit.nc")


def test_format_1_refuses_a_flipped_bit_or_is_unaffected(tmp_path):
    rng, size = np.random.default_rng(0), FORMAT_1_PATH.stat().st_size
    expected, refused_count = str(sr.load(FORMAT_1_PATH)), 0
    for offset in rng.integers(size, size=20):
        try:
            fit = sr.load(flip_bit(FORMAT_1_PATH, tmp_path / "fit.nc", offset, rng.integers(8)))
        except sr.StanregError:
            refused_count += 1
        else:
            assert str(fit) == expected
    assert refused_count > 0


def test_format_1_refuses_a_changed_draw(tmp_path):
    draw = sr.load(FORMAT_1_PATH).idata.posterior["beta"].to_numpy()[0, 0].tobytes()
    path = flip_bit(FORMAT_1_PATH, tmp_path / "fit.nc", FORMAT_1_PATH.read_bytes().index(draw), 0)
    with pytest.raises(sr.StanregError, match="checksum does not match"):
        sr.load(path)


def test_format_1_refuses_an_array_of_objects():
    with pytest.raises(ValueError, match="unknown type"):
        reader.decode_value(["array", "O", [1], [0, 8]], {"stanreg/arrays": np.zeros(8, np.uint8)})
