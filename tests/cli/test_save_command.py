import json
from pathlib import Path

import pytest

import snapshot

GSM8K = Path(__file__).parents[3] / "shared/data/gsm8k/test.jsonl"

# Each worker stops at the hundredth question until the test lets it go on.
STEPS = """
import os, time

def prepare(row):
    while row["question"] == {held!r} and not os.path.exists("go"):
        time.sleep(0.01)
    return {{"question": row["question"], "length": len(row["answer"])}}
"""


def write_rows(name, rows):
    Path(name).write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return name


@pytest.mark.parametrize("source", ["generated", "gsm8k"])
def test_a_reader_started_first_gets_rows_while_two_workers_save(start, source):
    if source == "gsm8k" and not GSM8K.exists():
        pytest.skip("../shared/data is absent")
    made_up = [{"question": f"¿{n} + {n}?", "answer": str(2 * n)} for n in range(500)]
    file = GSM8K if source == "gsm8k" else Path(write_rows("in.jsonl", made_up))
    rows = [json.loads(line) for line in file.read_bytes().splitlines()]
    Path("steps.py").write_text(STEPS.format(held=rows[100]["question"]))
    reader = start("load", "gsm", "--wait")
    assert b"waiting for a snapshot to appear" in reader.stderr.readline()
    saver = start("save", file, "gsm", "--workers", 2, "--map", "steps.py:prepare")
    lines = [reader.stdout.readline()]
    assert snapshot.status("gsm").state == "writing"
    Path("go").touch()
    lines += reader.stdout.readlines()
    assert (saver.wait(), reader.wait()) == (0, 0)
    assert list(map(json.loads, lines)) == [{"question": r["question"], "length": len(r["answer"])} for r in rows]
    assert saver.stdout.read() == b""
    assert f"{len(rows):,} rows".encode() in saver.stderr.read()


def test_modes(run):
    first, second = write_rows("a.jsonl", [1, 2]), write_rows("b.jsonl", [3])
    assert "version 1, 3 rows" in run("save", first, second, "out").err
    run("save", first, "out", code=4)
    run("save", first, second, "out", "--resume")
    run("save", first, "out", "--resume", code=10)
    run("save", first, "out", "--resume", "--force")
    run("save", second, "out", "--append")
    run("save", second, "out", "--overwrite")
    assert [run("load", "out", "--version", n).rows for n in (1, 2, 3)] == [[1, 2, 3], [1, 2, 3, 3], [3]]


def test_a_shell_producer_finishes_only_when_it_says_so(run, start):
    for text in (b'{"n": 1}\n', b'{"n": 2}\n'):
        producer = start("save", "-", "out", "--append", "--no-finish")
        assert b"snapshot finish" in producer.communicate(text)[1]
        assert producer.returncode == 0
    run("load", "out", code=3)
    run("finish", "out")
    assert run("load", "out").rows == [{"n": 1}, {"n": 2}]


def test_options_reach_the_library(run, monkeypatch):
    real, seen = snapshot.save, {}
    monkeypatch.setattr(snapshot, "save", lambda *where, **options: seen.update(options) or real(*where, **options))
    options = "--order arrival --chunk-bytes 1MiB --flush-interval 2 --lease 9 --max-errors 3 --compression GZIP"
    metadata = ["n=3", "version=1.10", "who.name=Ada=A", 'who.tags=["a"]', 'id="7"']
    flags = [*options.split(), *(f"--metadata={pair}" for pair in metadata)]
    assert "100%" in run("save", write_rows("a.jsonl", range(9)), "out", "--progress", *flags).err
    expected = {"order": "arrival", "chunk_bytes": "1MiB", "flush_interval": 2, "lease": 9, "max_errors": 3}
    assert seen.items() >= (expected | {"compression": "GZIP"}).items()
    stored = {"n": 3, "version": "1.10", "who": {"name": "Ada=A", "tags": ["a"]}, "id": "7"}
    assert snapshot.load("out").metadata == stored


def test_input_options(run):
    Path("table.dat").write_bytes("Title\nname|price|code\nCafé|1,5|12\n".encode("cp1252"))
    options = "--input-format csv --delimiter | --encoding cp1252 --decimal , --skip-rows 1"
    run("save", "table.dat", "out", *options.split(), "--input-option", "text_columns=code")
    assert run("load", "out").rows == [{"name": "Café", "price": 1.5, "code": "12"}]


def test_labels(run):
    for name in ("cat", "dog"):
        Path("pets", name).mkdir(parents=True)
        Path("pets", name, "1.png").write_bytes(name.encode())
    run("save", "pets", "out", "--labels", "folder")
    assert (
        run("load", "out", "--columns", "label,bytes").text
        == '{"label":0,"bytes":"Y2F0"}\n{"label":1,"bytes":"ZG9n"}\n'
    )


def test_skipped_items_are_named(run):
    Path("a.jsonl").write_text("1\n{oops\n3\n")
    assert "Line 2" in run("save", "a.jsonl", "failed", code=9).err
    summary = run("save", "a.jsonl", "out", "--max-errors", 1).err
    for text in (summary, run("status", "out").text):
        assert "skipped 1 item" in text
        assert "Line 2" in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.jsonl", "Missing argument"),
        ("a.jsonl -", "DEST is a folder"),
        ("a.jsonl out --resume --append", "--resume and --append"),
        ("a.jsonl out --force", "--force goes with --resume"),
        ("- out --detach", "standard input"),
        ("a.jsonl out --detach --no-finish", "--detach and --no-finish"),
        ("a.jsonl out --compression lz9", "lz9"),
        ("a.jsonl out --workers 0", "workers"),
        ("a.jsonl out --metadata a=1 --metadata a.b=2", "both a value and keys"),
        ("a.jsonl out --input-option colour=red", "no input option 'colour'"),
        ("a.jsonl out --delimiter ; --input-option delimiter=,", "twice"),
        ("a.jsonl out --map steps", "file.py:name"),
        ("a.jsonl out --map=", "file.py:name"),
        ("a.jsonl out --map nowhere.py:f", "no Python file"),
        ("a.jsonl out --map no_such_module:f", "no module"),
        ("a.jsonl out --map steps.py:missing", "It defines: f"),
        ("a.jsonl out --map steps.py:N", "needs a function"),
        ("a.jsonl steps.py:f out", "only SOURCE"),
        ("steps.py:f out --encoding utf8", "--encoding is for files"),
    ],
)
def test_bad_arguments_create_nothing(run, arguments, words):
    write_rows("a.jsonl", [1])
    Path("steps.py").write_text("N = 1\ndef f(row): return row\n")
    assert words in run("save", *arguments.split(), code=2).err
    assert not Path("out").exists()


def test_storage_options_reach_the_store_and_no_message(run, s3):
    secret = s3.options["secret"]
    settings = [
        f"key={s3.options['key']}",
        f"secret={secret}",
        f"client_kwargs.endpoint_url={s3.options['endpoint_url']}",
    ]
    flags = [f"--storage-option={setting}" for setting in settings]
    said = run("save", write_rows("a.jsonl", [1, 2]), s3.url, *flags).err
    assert run("load", s3.url, "--cache", "blocks", "--cache-bytes", "1MB", *flags).rows == [1, 2]
    assert any(file.is_file() for file in Path("blocks").rglob("*"))
    assert run("load", s3.url, "--shared", "a", "--state-path", f"{s3.url}-state", *flags).rows == [1, 2]
    said += run("status", s3.url, "--json", *flags).text + run("load", f"{s3.url}/none", "--debug", *flags, code=3).err
    said += run("status", s3.url, "--storage-option", secret, code=2).err
    assert secret not in said


def test_a_broken_pipe_in_a_save_is_not_success(run, monkeypatch):
    def broken(*_, **__):
        raise BrokenPipeError

    monkeypatch.setattr(snapshot, "save", broken)
    assert "--resume" in run("save", write_rows("a.jsonl", [1]), "out", code=1).err


def test_cache_mode_follows_the_map_and_what_it_depends_on(run):
    def save(*more):
        said = run("save", "in.jsonl", "out", "--map", "steps.py:f", "--cache-mode", *more).err
        return snapshot.status("out").version, said

    write_rows("in.jsonl", [1, 2])
    Path("steps.py").write_text("def f(n): return n * int(open('k.txt').read())")
    for k, version in [("2", 1), ("2", 1), ("3", 2)]:
        Path("k.txt").write_text(k)
        assert save("--depends-on", "k.txt", "--depends-on", "v1.2")[0] == version
    assert list(snapshot.load("out")) == [3, 6]
    version, said = save("--depends-on", "kk.txt")
    assert version == 3 and "names no file" in said and "depends_on changed" in said
    assert "cannot be used together" in run("save", "in.jsonl", "out", "--cache-mode", "--resume", code=2).err


def test_retry_skipped(run):
    write_rows("in.jsonl", [1, 0, 2])
    Path("steps.py").write_text("def first(n): return 2 // n\ndef second(n): return -1")
    run("save", "in.jsonl", "out", "--map", "steps.py:first", "--max-errors", 1)
    assert "goes with --resume" in run("save", "in.jsonl", "out", "--retry-skipped", code=2).err
    run("save", "in.jsonl", "out", "--map", "steps.py:second", "--resume", "--retry-skipped")
    assert list(snapshot.load("out")) == [2, 1, -1]
