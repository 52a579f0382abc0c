import contextlib
import itertools
import shutil

import numpy as np
import pytest

import snapshot
from snapshot._write.sources.formats import megatron
from tests.write.sources.reading import DATA, items, items_in_steps, plan, read, saved, warned, write

STEM = "web_text_document"
DOCUMENTS = [[0x8B1F, 8, 3], [4, 5, 6], [], [65000], list(range(20))]


def tokens(rows):
    assert all(row.keys() == {"input_ids"} and row["input_ids"].dtype == np.uint16 for row in rows)
    return [row["input_ids"].tolist() for row in rows]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DATA / "megatron", tmp_path / "in")


@pytest.mark.parametrize("format", [None, "megatron"])
@pytest.mark.parametrize("names", [[""], [STEM], ["*.bin"], [f"{STEM}.idx"], [f"{STEM}.bin", f"{STEM}.idx"]])
def test_however_the_pair_is_named(names, format):
    rows, warnings = warned(*(DATA / "megatron" / name for name in names), format=format)
    assert (tokens(rows), warnings) == (DOCUMENTS, "")


def test_the_modes_of_a_multimodal_dataset(folder):
    index = (folder / f"{STEM}.idx").read_bytes()
    sequences = int.from_bytes(index[18:26], "little")
    write(folder / f"{STEM}.idx", index + bytes(range(sequences)))
    rows = items_in_steps(plan(folder), 30)
    assert [row["input_ids"].tolist() for row in rows] == DOCUMENTS
    assert [row["sequence_lengths"].sum() for row in rows] == list(map(len, DOCUMENTS))
    assert [mode for row in rows for mode in row["sequence_modes"]] == list(range(sequences))


def test_many_workers_share_one_file(tmp_path, monkeypatch):
    assert tokens(list(saved(tmp_path, DATA / "megatron", workers=2))) == DOCUMENTS
    monkeypatch.setattr(megatron, "_DOCUMENTS_AT_ONCE", 3)
    monkeypatch.setattr(megatron, "PIECE_BYTES", 8)
    source = plan(DATA / "megatron")
    assert tokens(items(source, source.boundary(source.units // 2))) == DOCUMENTS[3:]
    for step in (1, 7, 1000):
        assert tokens(items_in_steps(source, step)) == DOCUMENTS


@pytest.mark.parametrize("suffix", ["bin", "idx"])
def test_a_half_that_is_missing_cut_or_lengthened(folder, suffix):
    path = folder / f"{STEM}.{suffix}"
    content = path.read_bytes()
    for changed in [*(content[:length] for length in range(len(content))), content + b"\0\0"]:
        write(path, changed)
        with pytest.raises(snapshot.InputError):
            items_in_steps(plan(folder), 20)
    path.unlink()
    with pytest.raises(snapshot.InputError, match="missing"):
        read(folder)


def test_no_damage_to_the_index_loses_or_repeats_a_token(folder):
    path = folder / f"{STEM}.idx"
    content = path.read_bytes()
    for at in set(range(len(content))) - {17}:  # a dtype of the same width cannot be noticed
        for bit in (1, 128):
            write(path, content[:at] + bytes([content[at] ^ bit]) + content[at + 1 :])
            with contextlib.suppress(snapshot.InputError):
                found = tokens(items_in_steps(plan(folder), 20))
                assert list(itertools.chain(*found)) == list(itertools.chain(*DOCUMENTS))


def test_a_resume_notices_another_index(folder):
    before = plan(folder).parts()
    path = folder / f"{STEM}.idx"
    write(path, path.read_bytes().replace(b"\x08", b"\x03", 1))
    assert plan(folder).parts() != before


def test_other_programs_use_these_suffixes_too(tmp_path):
    write(tmp_path / "a.idx", "0 9\n")
    assert read(write(tmp_path / "a.bin", '{"n": 1}')) == [{"n": 1}]
