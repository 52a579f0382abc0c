import json
import shutil

import pytest

import snapshot
from snapshot._migrations import pairing
from snapshot._table import gate
from tests.golden.derived import FOLDER, PLACE, ROWS, pieces, square


def traced(name):
    return snapshot.load(FOLDER / "traced" / name)


def test_rows_pair_with_those_that_they_came_from():
    expected = [row | square(row) for row in ROWS if row["n"] not in (5, 7)]
    assert list(traced("raw").with_columns(traced("squares"), missing="drop")) == expected
    assert list(traced("pieces").with_columns(traced("raw"))) == [
        piece | row for row in traced("raw") for piece in pieces(row)
    ]
    snapshot.verify(FOLDER / "traced" / "pieces")


def test_a_release_without_traces_reads_but_does_not_change_them(path, monkeypatch):
    shutil.copytree(FOLDER / "traced" / "squares", path)
    monkeypatch.setattr(gate, "WRITER_FEATURES", frozenset())
    assert len(snapshot.load(path)) == len(ROWS)
    for call in (snapshot.compact, lambda path: snapshot.save([{"square": 1}], path, mode="append")):
        with pytest.raises(snapshot.FailedPreconditionError, match=r"cannot change .* newer feature 'derived'"):
            call(path)


@pytest.fixture
def untraced(tmp_path, monkeypatch):
    """As if they had been written in this folder."""
    shutil.copytree(FOLDER / "untraced", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    inputs_of = pairing._inputs_of
    monkeypatch.setattr(
        pairing,
        "_inputs_of",
        lambda version: {url.replace(str(PLACE), str(tmp_path)): n for url, n in inputs_of(version).items()},
    )
    return lambda **options: snapshot.load("raw", **options).with_columns(snapshot.load("squares"))


def test_rows_without_traces_pair_only_with_the_version_that_their_log_names(untraced):
    expected = [row | square(row) for row in ROWS[:40]]
    snapshot.delete("raw", "n = 0")
    snapshot.save(ROWS[:1], "raw", mode="append")
    with pytest.raises(snapshot.InvalidArgumentError, match=r"from version 1 of .*raw, and is paired with version 3"):
        untraced()
    with pytest.raises(snapshot.InvalidArgumentError, match="from version 1 of"):
        snapshot.load("squares").zip(snapshot.load("raw"))
    assert list(untraced(version=1)) == expected


def test_a_state_of_the_second_release_goes_on(untraced, tmp_path):
    stored = json.loads((tmp_path / "state.json").read_text())
    loader = untraced().loader(4, shuffle=True)
    loader.load_state_dict(stored["state"])
    assert [(batch["n"].tolist(), batch["square"].tolist()) for batch in loader] == [
        (batch, [n * n for n in batch]) for batch in stored["rest"]
    ]
