import pathlib

from snapshot._table import rewrite
from tests.support.upkeep import rows, stored_chunks, write_rows


def test_a_year_of_upkeep(run):
    write_rows("out", 0, 40, each=2)
    assert "snapshot compact" in run("status", "out").text
    assert "version 1 as paper" in run("tag", "out", "paper").err
    assert "compacted" in run("compact", "out", "--progress").err
    assert "nothing to compact" in run("compact", "out").err
    assert "would delete 2 rows in 1 chunk" in run("delete", "out", "--where", "i < 2", "--dry-run").err
    said = run("delete", "out", "--where", "i < 2").err
    assert "deleted 2 rows" in said and "'paper'" in said and "prune" in said
    pathlib.Path("rules.py").write_text("def is_late(row):\n    return row['i'] >= 30 and len(row) == 1\n")
    run("delete", "out", "--function", "rules.py:is_late", "--columns", "i")
    assert "no row matches" in run("delete", "out", "--where", "i < 2").err
    assert run("load", "out").rows == rows(2, 30)
    assert run("load", "out", "--version", "paper").rows == run("load", "out", "--version", "1").rows == rows(0, 40)

    assert "pruned 0 versions" in run("prune", "out").err
    tried = run("prune", "out", "--older-than", "0", "--dry-run")
    assert "would prune 2 versions" in tried.err
    assert run("prune", "out", "--older-than", "0s", "--progress").text == tried.text != ""
    assert "was pruned" in run("load", "out", "--version", "2", code=3).err
    lines = [line.split() for line in run("log", "out").text.splitlines()]
    assert [line[:1] + line[3:7] for line in lines[1:4]] == [
        ["1", "append", "paper", "40", "+40"],
        ["2", "compact", "(pruned)", "40", "+0"],
        ["3", "delete", "(pruned)", "38", "-2"],
    ]
    assert [(each["rows"], each["pruned"]) for each in run("log", "out", "--json").rows][2:] == [
        (38, True),
        (28, False),
    ]
    run("untag", "out", "paper")
    run("prune", "out", "--older-than", "0")
    assert len(stored_chunks("out")) == 1


def test_rows_are_mended_compared_and_found_by_id(run):
    write_rows("out", 0, 6)
    run("tag", "out", "before")
    run("delete", "out", "--where", "i = 1")
    pathlib.Path("fixes.txt").write_text("i;text\n4;mended\n9;new\n")
    given = ("fixes.txt", "--input-format", "csv", "--input-option", "delimiter=;")
    assert "updated 1 row and added 1" in run("upsert", "out", *given, "--on", "i").err
    assert "no key column 'id'" in run("upsert", "out", *given, "--on", "id", code=2).err
    assert run("diff", "out", "before").text == "1 added, 1 deleted, 1 changed\n"
    assert run("diff", "out", "1", "2", "--json").rows == [{"added": 0, "deleted": 1, "changed": 0}]
    assert run("diff", "out", "1", "--show", "deleted").rows == rows(1, 2)
    found = run("load", "out", "--row-ids", "6,4", "--with-row-ids", "--columns", "text").rows
    assert found == [{"text": "new", "row_id": 6}, {"text": "mended", "row_id": 4}]
    assert "has the id 1" in run("load", "out", "--row-ids", "1", code=3).err


def test_a_stopped_compaction_shows(run, monkeypatch):
    write_rows("out", 0, 4, each=2)
    monkeypatch.setattr(rewrite, "_publish", lambda *_: 1 / 0)
    run("compact", "out", code=1)
    assert "run it again" in run("status", "out").text
    assert "cancelled" in run("cancel", "out").err


def test_mistakes(run):
    write_rows("out", 0, 4)
    run("delete", "out", code=2)
    run("delete", "out", "--where", "i < 2", "--columns", "i", code=2)
    run("prune", "out", "--older-than", "soon", code=2)
    run("tag", "out", "7", code=2)
    run("untag", "out", "paper", code=3)
    run("log", "elsewhere", code=3)
