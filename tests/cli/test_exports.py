import base64
import csv
import datetime as dt
import io
import json
import os
import tty
from decimal import Decimal
from pathlib import Path

import duckdb
import ml_dtypes
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from snapshot_cli.output import FORMATS

import snapshot

SHARED = Path(__file__).parents[3] / "shared/data"
TYPED = pa.table(
    {
        "small": pa.array([1, None], pa.int8()),
        "huge": pa.array([2**64 - 1, 0], pa.uint64()),
        "half": pa.array(np.array([1.5, 2], np.float16)),
        "when": pa.array([1_000_000_001, None], pa.timestamp("ns", "UTC")),
        "span": pa.array([-1_500_000_001, None], pa.duration("ns")),
        "map": pa.array([[(1, "a")], None], pa.map_(pa.int32(), pa.string())),
        "price": pa.array([Decimal("1.50"), None], pa.decimal128(5, 2)),
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "nested": pa.array([{"xs": [1, None]}, None]),
        "pair": pa.array([[1, 2], None], pa.list_(pa.int16(), 2)),
    }
)


def csv_rows(result):
    return list(csv.reader(io.StringIO(result.text, newline="")))


def exported(run, name, *arguments):
    run("load", "data", "-o", name, *arguments)
    opener = pa.ipc.open_stream if name.endswith(".arrows") else pa.ipc.open_file
    return pq.read_table(name) if name.endswith(".parquet") else opener(name).read_all()


def test_json_lines_come_out_as_they_went_in(run):
    rows = [
        {"text": "naïve 日本語 🙂 \u2028 \x00", "id": 2**64 - 1, "any": 1, "deep": {"a": [{"b": None}]}, "none": {}},
        {"text": "2020-01-01", "id": 0, "any": ["one", 2**70], "deep": {"a": []}, "none": {}},
    ]
    text = "".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
    Path("in.jsonl").write_text(text)
    run("save", "in.jsonl", "data")
    assert (run("load", "data").text, run("load", "data").err) == (text, "")


def test_half_a_surrogate_pair_stays_escaped(run):
    Path("in.jsonl").write_text('{"a": 1}\n{"a": ["\\ud83d", NaN]}\n')
    run("save", "in.jsonl", "data")
    assert run("load", "data").text == '{"a":1}\n{"a":["\\ud83d",NaN]}\n'
    assert run("load", "data", "--nan-as-null").rows == [{"a": 1}, {"a": ["\ud83d", None]}]


VALUES = [
    (b"\x00\xff", "AP8="),
    ((1, "a"), [1, "a"]),
    (Decimal("1.50"), "1.50"),
    (dt.date(2020, 1, 2), "2020-01-02"),
    (dt.time(3, 4, 5), "03:04:05"),
    (dt.datetime(2020, 1, 2, 3, 4, 5, 6, dt.UTC), "2020-01-02T03:04:05.000006Z"),
    (dt.timedelta(seconds=90), "PT90S"),
    (True, True),
    (np.array(7), 7),
    (np.zeros((2, 0)), [[], []]),
    (np.array([1 + 2j], np.complex64), [[1, 2]]),
    (np.array([1, "NaT"], "M8[ns]"), ["1970-01-01T00:00:00.000000001", None]),
    (np.array([[-1500]], "m8[ms]"), [["-PT1.5S"]]),
    (np.array([2], "m8[h]"), ["PT7200S"]),
    *((np.ones((1, 2), kind), [[1, 1]]) for kind in [*"?bBhHiIqQefd", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]),
]


def test_every_kind_of_value_as_text(run):
    snapshot.save([{f"c{n}": value for n, (value, _) in enumerate(VALUES)}], "data")
    expected = [written for _, written in VALUES]
    assert list(run("load", "data").rows[0].values()) == expected
    cells = csv_rows(run("load", "data", "--format", "csv"))[1]
    assert [c if isinstance(e, str) else json.loads(c) for c, e in zip(cells, expected, strict=True)] == expected


def test_arrow_types_as_text(run):
    snapshot.save(TYPED, "data")
    first = run("load", "data").rows[0]
    assert (first["when"], first["span"]) == ("1970-01-01T00:00:01.000000001Z", "-PT1.500000001S")
    assert (first["map"], first["half"], first["kind"]) == ([[1, "a"]], 1.5, "a")
    header, row, _ = csv_rows(run("load", "data", "--format", "csv", "--raw-csv"))
    assert (row[header.index("when")], row[header.index("span")]) == (first["when"], first["span"])


@pytest.mark.parametrize(
    ("value", "spelled", "strictly"),
    [
        (float("nan"), "NaN", "null"),
        ([{"x": float("inf"), "y": None}], '[{"x":Infinity,"y":null}]', '[{"x":null,"y":null}]'),
        (np.array([-np.inf, 1.5], ml_dtypes.bfloat16), "[-Infinity,1.5]", "[null,1.5]"),
        (complex("nan+1j"), "[NaN,1.0]", "[null,1.0]"),
    ],
)
def test_floats_that_json_lacks_keep_their_value_unless_null_is_asked_for(run, value, spelled, strictly):
    snapshot.save([{"v": value, "t": "é\n"}] * 2, "data")
    for options, expected in [([], spelled), (["--nan-as-null"], strictly)]:
        result = run("load", "data", *options)
        assert (result.text, result.err) == (f'{{"v":{expected},"t":"é\\n"}}\n' * 2, "")
        if type(value) is list:
            assert csv_rows(run("load", "data", "--format", "csv", *options))[1][0] == expected
    (shard,) = snapshot.load("data").export("out", "jsonl")
    assert Path(shard).read_text() == run("load", "data").text
    snapshot.save(shard, "back")
    assert run("load", "back").text == run("load", "data").text


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_images_are_files_in_base64(run, mode):
    image = Image.radial_gradient("L").convert(mode)
    snapshot.save([{"image": image}], "data")
    file = base64.b64decode(run("load", "data").rows[0]["image"])
    assert Image.open(io.BytesIO(file)).tobytes() == image.tobytes()


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(run):
    risky, safe = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", " =1", "\n=1"], ["-5", "+1.5e3", "a=b", 'say "a,\nb"']
    snapshot.save([{"=text": text, "n": -1.5, "d": Decimal("-2.0")} for text in risky + safe], "data")
    guarded = csv_rows(run("load", "data", "--format", "csv"))
    assert [row[0] for row in guarded] == ["'=text", *(f"'{text}" for text in risky), *safe]
    assert guarded[1][1:] == ["-1.5", "-2.0"]
    raw = csv_rows(run("load", "data", "--format", "csv", "--raw-csv"))
    assert [row[0] for row in raw] == ["=text", *risky, *safe]


def test_csv_says_how_many_cells_it_guarded(run):
    snapshot.save([{"=name": "=1", "b": "plain"}, {"=name": "-5", "b": "@x"}], "data")
    assert "put a ' before 3 cells" in run("load", "data", "--format", "csv").err
    assert run("load", "data", "--format", "csv", "--raw-csv").err == ""
    assert run("load", "data", "--format", "csv", "--columns", "b", "--limit", 1).err == ""


@pytest.mark.parametrize("format_", ["csv", "jsonl"])
def test_a_terminal_gets_no_control_characters_and_a_pipe_gets_them_all(run, format_):
    row = {"\x1b[2Jname": "a\x1b]0;title\x07\x9b31m\x7f\rb \u00db"}
    snapshot.save([row], "data")
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb"):
        tty.setraw(terminal)
        run("load", "data", "--format", format_, "-o", os.ttyname(terminal))
        text = shown.read(1000).decode()
    assert text.replace("\r\n", "").rstrip("\n").isprintable()
    piped = run("load", "data", "--format", format_)
    if format_ == "csv":
        assert text == '\\u001b[2Jname\r\n"a\\u001b]0;title\\u0007\\u009b31m\\u007f\\u000db \u00db"\r\n'
        assert csv_rows(piped) == [list(row), list(row.values())]
    else:
        assert [json.loads(text)] == piped.rows == [row]


def test_csv_quotes_what_could_be_misread(run):
    texts = ["plain", "", None, "a,b", 'a"b', "a\nb", "a\rb", "a;=1", "a\t=1"]
    snapshot.save([{"text": text, "x": float("inf")} for text in texts], "data")
    result = run("load", "data", "--format", "csv")
    assert csv_rows(result)[1:] == [[text or "", "inf"] for text in texts]
    assert result.text.startswith('text,x\r\nplain,inf\r\n"",inf\r\n,inf\r\n')
    assert result.text.endswith('"a;=1",inf\r\n"a\t=1",inf\r\n')


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([1, None], [["value"], ["1"], [""]]),
        ([(1, "a")], [["0", "1"], ["1", "a"]]),
        ([{"a": 1}, None], [["value"], ['{"a":1}'], [""]]),
        ([{"a": 1}, {"b": "é"}], [["a", "b"], ["1", ""], ["", "é"]]),
    ],
)
def test_csv_for_each_shape_of_row(run, rows, expected):
    snapshot.save(rows, "data")
    assert csv_rows(run("load", "data", "--format", "csv")) == expected


@pytest.mark.parametrize("name", ["out.arrow", "out.arrows", "out.parquet"])
@pytest.mark.parametrize("ranks", [(), ("--rank", 0, "--world-size", 2)])
def test_arrow_types_are_kept(run, name, ranks):
    snapshot.save(TYPED, "data")
    assert exported(run, name, *ranks).equals(TYPED[:1] if ranks else TYPED)


@pytest.mark.parametrize("name", ["out.arrow", "out.parquet"])
def test_an_export_can_be_saved_again(run, name):
    image, array = Image.new("RGB", (2, 2), "red"), np.ones((2, 3), ml_dtypes.bfloat16)
    snapshot.save(
        [{"image": image, "array": array, "ragged": np.ones((n, 1)), "pair": (n, "a")} for n in (1, 2)], "data"
    )
    exported(run, name)
    run("save", name, "again")
    row = snapshot.load("again")[1]
    assert (row["image"].tobytes(), row["ragged"].shape, row["pair"]) == (image.tobytes(), (2, 1), (2, "a"))
    assert (row["array"].dtype, row["array"].shape) == (array.dtype, array.shape)


@pytest.mark.parametrize("name", ["out.arrow", "out.arrows", "out.parquet"])
def test_dictionaries_that_differ_between_chunks(run, name):
    with snapshot.Writer("data") as writer:
        for words in ("ab", "cb", "da"):
            column = pa.array(list(words * 5)).dictionary_encode()
            writer.write_batch(pa.table({"word": column, "inner": pa.StructArray.from_arrays([column], ["word"])}))
            writer.flush()
    table = exported(run, name)
    assert table.to_pylist() == list(snapshot.load("data"))
    assert pa.types.is_dictionary(table["word"].type)


def test_what_parquet_has_no_type_for_is_json(run):
    snapshot.save([{"n": 1, "empty": {}}], "data")
    assert "'empty'" in run("load", "data", "-o", "out.parquet").err
    assert pq.read_table("out.parquet").to_pylist() == [{"n": 1, "empty": "{}"}]


def test_no_rows(run):
    snapshot.save(TYPED[:0], "data")
    assert run("load", "data").out == b""
    assert csv_rows(run("load", "data", "--format", "csv")) == [TYPED.column_names]
    for name in ("out.arrow", "out.parquet"):
        assert exported(run, name).schema == TYPED.schema
    snapshot.save([], "nothing")
    for format_ in FORMATS:
        run("load", "nothing", "--format", format_)


def test_rows_without_columns_are_not_lost_silently(run):
    snapshot.save([{}, {}], "data")
    assert run("load", "data").rows == exported(run, "out.arrow").to_pylist() == [{}, {}]
    for name in ("out.csv", "out.parquet"):
        assert "no columns" in run("load", "data", "-o", name, code=9).err


@pytest.mark.skipif(not SHARED.exists(), reason="../shared/data is absent")
@pytest.mark.parametrize("kind", ["arrow", "parquet"])
def test_other_peoples_files_go_out_in_every_format(run, kind):
    files = sorted(SHARED.glob(f"{kind}/*.{kind}"))
    assert files
    for file in files:
        run("save", file, "data", "--overwrite")
        stored = snapshot.load("data").to_arrow()
        assert len(run("load", "data").rows) == len(exported(run, "out.parquet")) == len(stored), file
        assert len(csv_rows(run("load", "data", "--format", "csv"))) == len(stored) + 1, file
        out = exported(run, f"out.{kind}")
        assert out.schema == stored.schema, file
        assert out.equals(stored) or repr(out.to_pylist()) == repr(stored.to_pylist()), file  # NaN equals nothing


def test_duckdb_and_polars_read_a_dataset_directly():
    rows = [{"n": n, "text": str(n), "xs": [n]} for n in range(1000)]
    snapshot.save(rows, "data", chunk_bytes=5000)
    dataset = snapshot.load("data")
    with duckdb.connect() as database:
        assert database.sql("select count(*), sum(n), max(xs[1]) from dataset").fetchall() == [(1000, 499_500, 999)]
    assert polars.DataFrame(dataset).to_dicts() == rows
    assert polars.DataFrame(dataset[10:12]).to_dicts() == rows[10:12]
