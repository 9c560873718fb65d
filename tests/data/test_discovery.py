"""Directories and glob patterns give each file's rows once, with its partition keys."""

import re

import pandas as pd
import pytest

import stanreg as sr


def write_files(directory, names):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"x,y\n{index},1\n")


@pytest.mark.parametrize("pattern", ["", "**/*.csv"])
def test_partition_keys_are_decoded_strings_from_below_the_root(tmp_path, pattern):
    root_directory = tmp_path / "outer=1"
    names = ["site=007/arm=a%20b/0.csv", "site=7/extra/arm=c%2Fd/k=v.csv", "_tmp/0.csv"]
    write_files(root_directory, names)
    frame = sr.read_table(root_directory / pattern)
    assert list(frame.to_dict("list").items()) == [
        ("x", [0, 1]),
        ("y", [1, 1]),
        ("site", ["007", "7"]),
        ("arm", ["a b", "c/d"]),
    ]


def test_partition_key_may_be_null_in_every_file(tmp_path):
    write_files(tmp_path, ["site=__HIVE_DEFAULT_PARTITION__/0.csv"])
    assert sr.read_table(tmp_path)["site"].tolist() == [""]


def test_partition_value_with_invalid_utf8_raises(tmp_path):
    write_files(tmp_path, ["site=%E9/0.csv"])
    with pytest.raises(sr.StanregError, match="invalid partition directory"):
        sr.read_table(tmp_path)


def test_symlinks_neither_duplicate_nor_drop_rows(tmp_path):
    write_files(tmp_path, ["2024/0.csv"])
    (tmp_path / "latest").symlink_to(tmp_path / "2024")
    assert len(sr.read_table(tmp_path)) == 1
    (tmp_path / "broken.csv").symlink_to(tmp_path / "missing")
    with pytest.raises(sr.StanregError, match="no file.*broken.csv"):
        sr.read_table(tmp_path)


def test_symlinked_directories_are_read_once(tmp_path):
    write_files(tmp_path, ["root/0.csv", "elsewhere/1.csv"])
    for link, target in [("root/a", "elsewhere"), ("root/b", "elsewhere"), ("elsewhere/c", "root")]:
        (tmp_path / link).symlink_to(tmp_path / target)
    for pattern in ("", "**/*.csv"):
        assert sr.read_table(tmp_path / "root" / pattern)["x"].tolist() == [0, 1]


@pytest.mark.parametrize("suffix", ["bz2", "GZ", "xz", "zip"])
def test_compressed_partitions_are_read_unless_they_duplicate_a_file(tmp_path, suffix):
    write_files(tmp_path, ["a.csv"])
    (tmp_path / "README.txt").write_text("One file for each site.\n")
    pd.DataFrame({"x": [1], "y": [1]}).to_csv(tmp_path / f"b.csv.{suffix}", index=False)
    assert sr.read_table(tmp_path)["x"].tolist() == [0, 1]
    write_files(tmp_path, ["b.csv"])
    with pytest.raises(sr.StanregError, match=rf"b.csv and .*b.csv.{suffix} may hold the same"):
        sr.read_table(tmp_path)


@pytest.mark.parametrize("name", ["a (1).csv", "a - Copy.csv", "b.txt", "part-00001"])
def test_copy_or_table_with_another_suffix_raises(tmp_path, name):
    for file_name in ("a.csv", name):
        write_files(tmp_path, [file_name])
    with pytest.raises(sr.StanregError, match=re.escape(name)):
        sr.read_table(tmp_path)
