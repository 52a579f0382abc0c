import csv
import gzip
import io
import json
import random

import pyarrow as pa
import pytest

import snapshot
from snapshot._write.sources.formats import decoding
from snapshot._write.sources.source import BadItem
from tests.write.sources.reading import items, items_in_steps, plan, read, saved, shared, write

CLEAN = 'id,name,price\n1,Zoë,1.5\n2,"a\nb",20.25\n3,,-3\n'
ROWS = [
    {"id": 1, "name": "Zoë", "price": 1.5},
    {"id": 2, "name": "a\nb", "price": 20.25},
    {"id": 3, "name": None, "price": -3.0},
]


@pytest.mark.parametrize("path", shared("csv/*.csv"))
def test_csv_spectrum(tmp_path, path):
    expected = json.loads(path.with_suffix(".json").read_text())
    assert list(saved(tmp_path, snapshot.files(path, text_columns="*"))) == expected
    assert [{k: "" if v is None else str(v) for k, v in row.items()} for row in read(path)] == expected


UNTIDY = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n").replace("a\r\n", "a\n"),
    "cr": CLEAN.replace("\n", "\r").replace("a\r", "a\n"),
    "empty rows": "\n,,\n" + CLEAN.replace("5\n", "5\n\n,,\n \n"),
    "no last newline": CLEAN.rstrip(),
    "last delimiter": CLEAN.replace("\n", ",\n").replace("a,\n", "a\n"),
    "spaces": CLEAN.replace("id,name,", " id , name, ").replace(",1.5", ", 1.5 "),
    "a space after each comma": CLEAN.replace(",", ", "),
    "aligned": CLEAN.replace(",", "  |  "),
    "title": "Prices\n\n" + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "quoted padded title": '"Prices","",""\n' + CLEAN,
    "title with a comma": "Prices, all shops\nMay\n" + CLEAN.replace(",", ";"),
    "two values above": "Exported,2024-05-01,\n" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_files_read_like_a_clean_one_wherever_they_are_cut(tmp_path, monkeypatch, form):
    path = write(tmp_path / "A.CSV", UNTIDY[form])
    assert repr(read(path)) == repr(ROWS)
    monkeypatch.setattr(decoding, "PIECE_BYTES", 5)
    assert items_in_steps(plan(path), 3) == ROWS


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.encode("cp1252"), "Line 2 .* --encoding cp1252", {"encoding": "cp1252"}),
        (CLEAN + "Total,,18.75\n", "Line 6 .* --input-option skip_footer=1", {"skip_footer": "1"}),
        (CLEAN + "\nSource: us\nMay\n", "Line 7 .* --input-option skip_footer", {"skip_footer": 2}),
        (CLEAN.replace("1.5", '"1,5"').replace("20.25", '"20,25"'), "'price' .* --decimal ','", {"decimal": ","}),
        (CLEAN.replace("name", "id"), "two columns 'id'", {"names": "id,name,price", "header": "true"}),
    ],
    ids=["cp1252", "total", "notes", "quoted decimal commas", "repeated name"],
)
def test_an_ambiguous_file_names_the_option_that_reads_it(tmp_path, content, message, options):
    path = write(tmp_path / "a.csv", content)
    with pytest.raises(snapshot.InputError, match=message.replace(" --", ".*--")):
        read(path)
    assert items_in_steps(plan(path, **options), 9) == ROWS


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "", "-2"], [1, None, -2]),
        (["007", "1"], ["007", "1"]),
        (["+44", "1"], ["+44", "1"]),
        (["NA", "US", "null"], ["NA", "US", "null"]),
        (["NA", "NA"], ["NA", "NA"]),
        (["NA", "1"], [None, 1]),
        (["Nan", "Inf"], ["Nan", "Inf"]),
        (["1", "2.5", "1e-3", ".5", "-inf"], [1.0, 2.5, 0.001, 0.5, float("-inf")]),
        (["12E45", "1"], ["12E45", "1"]),
        (["1.5", "1.0e999"], ["1.5", "1.0e999"]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["18446744073709551615", "-1"], ["18446744073709551615", "-1"]),
        (["18446744073709551616"], ["18446744073709551616"]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["true", "1"], ["true", "1"]),
        (["2020-01-01"], ["2020-01-01"]),
        (['""', "", "a"], ["", None, "a"]),
        (['5" disk', '"a ""b"""'], ['5" disk', 'a "b"']),
        (["", ""], [None, None]),
    ],
)
def test_a_column_is_numbers_only_if_every_value_is(tmp_path, values, expected):
    path = write(tmp_path / "a.csv", "key,value\n" + "".join(f"k,{value}\n" for value in values))
    assert repr([row["value"] for row in read(path)]) == repr(expected)


def test_a_million_integers_and_then_text(tmp_path):
    path = write(tmp_path / "a.csv", "code\n" + "\n".join(map(str, range(1_000_000))) + "\nA7\n")
    dataset = saved(tmp_path, path)
    assert (len(dataset), dataset[5], dataset[1_000_000]) == (1_000_001, {"code": "5"}, {"code": "A7"})


def test_types_are_settled_over_all_the_files(tmp_path):
    write(tmp_path / "in" / "a.csv", "code,n\n1,1\n")
    write(tmp_path / "in" / "b.csv", "n;code;more\n2.5;A7;x\n")
    rows = [{"code": "1", "n": 1.0, "more": None}, {"code": "A7", "n": 2.5, "more": "x"}]
    assert list(saved(tmp_path, tmp_path / "in")) == rows


@pytest.mark.parametrize(("mark", "other"), [",.", ".,"])
def test_a_mark_that_may_group_thousands_is_not_guessed(tmp_path, mark, other):
    path = write(tmp_path / "a.csv", f"a;b\nx;1{mark}234\n")
    with pytest.raises(snapshot.InputError, match=r"decimal=.*thousands=.*text_columns="):
        read(path)
    assert read(path, decimal=mark)[0]["b"] == 1.234
    assert read(path, thousands=mark)[0]["b"] == 1234
    assert read(path, decimal=other)[0]["b"] == 1234
    assert read(path, text_columns=["b"])[0]["b"] == f"1{mark}234"


def test_quoted_newlines_give_the_same_rows_for_any_number_of_workers(tmp_path):
    generator = random.Random(0)
    rows = [{"id": i, "text": "t" + "".join(generator.choices('ab,"\n\r', k=20)) * 9} for i in range(15_000)]
    out = io.StringIO()
    writer = csv.DictWriter(out, ["id", "text"])
    writer.writeheader()
    writer.writerows(rows)
    path = write(tmp_path / "a.csv", out.getvalue())
    assert items_in_steps(plan(path), 777_777) == rows
    assert list(saved(tmp_path, path, workers=2)) == rows


def test_bad_rows_keep_their_places_and_lines(tmp_path):
    path = write(tmp_path / "a.csv", 'a,b\n1,"x\ny"\n2\n3,z\n4,"q"r\na,b\n5,6,7\n8,w\n')
    found = items(plan(path))
    assert [item["a"] if isinstance(item, dict) else str(item.error)[:6] for item in found] == [
        *[1, "Line 4", 3, "Line 6", "Line 7", "Line 8", 8]
    ]
    assert "has 1 values, but there are 2 columns" in str(found[1].error)
    assert plan(path).locate(5, 1) == f"line 5 of {path}"
    assert snapshot.save(path, tmp_path / "out", max_errors=4).skipped == 4


def test_quotes_as_ordinary_characters(tmp_path):
    path = write(tmp_path / "a.tsv", 'a\tb\n1\t"Hi," he said\n')
    assert isinstance(items(plan(path))[0], BadItem)
    assert read(path, quote="none") == [{"a": 1, "b": '"Hi," he said'}]
    with pytest.raises(snapshot.InputError, match=r"Line 3 .* never closed.*quote=none"):
        read(write(path, 'a\tb\n1\t2\n3\t"x\n4\t5\n'))


def test_files_without_a_header(tmp_path):
    path = write(tmp_path / "a.csv", "1,2.5\n3,4.5\n")
    with pytest.raises(snapshot.InputError, match="header=False"):
        read(path)
    assert read(path, header="false")[0] == {"column_1": 1, "column_2": 2.5}
    assert read(path, names=["a", "b"]) == [{"a": 1, "b": 2.5}, {"a": 3, "b": 4.5}]


def test_the_unnamed_index_that_pandas_writes(tmp_path):
    assert read(write(tmp_path / "a.csv", ",0,1\n0,5,6\n")) == [{"column_1": 0, "0": 5, "1": 6}]


def test_a_title_and_a_footer_do_not_make_one_column_of_the_table(tmp_path):
    path = write(tmp_path / "a.csv", "Prices\n" + CLEAN.replace(",", ";") + "Source: us\n")
    with pytest.raises(snapshot.InputError, match="skip_footer"):
        read(path)
    assert read(path, skip_footer=1) == ROWS


@pytest.mark.parametrize(
    "content", ["a,\nw,x\ny,z\n", "a,b\nr1,1,2\nr2,3,4\n", "text\nHello, you\nBye, now\n", "a,b,,\nw,x,y,z\np,q,r,s\n"]
)
def test_a_short_header_is_not_taken_for_a_title(tmp_path, content):
    with pytest.raises(snapshot.InputError, match=r"--skip-rows 1.*--skip-rows 0"):
        read(write(tmp_path / "a.csv", content))


def test_a_title_above_text_alone(tmp_path):
    path = write(tmp_path / "a.tsv", "Who lives where\nname\tcity\nAnn\tOslo\n")
    assert read(path) == read(path, delimiter="tab") == [{"name": "Ann", "city": "Oslo"}]
    with pytest.raises(snapshot.InputError, match="--skip-rows 1"):
        read(path, header=False)


def test_two_possible_delimiters(tmp_path):
    path = write(tmp_path / "a.csv", "a,b;c\nx,y;z\n")
    with pytest.raises(snapshot.InputError, match="--delimiter"):
        read(path)
    assert read(path, delimiter=";") == [{"a,b": "x,y", "c": "z"}]


def test_a_header_alone_keeps_its_columns(tmp_path):
    dataset = saved(tmp_path, write(tmp_path / "a.csv", "a,b\n"))
    assert (len(dataset), dataset.to_arrow().column_names) == (0, ["a", "b"])
    assert plan(write(tmp_path / "b.csv", "")).empty_schema() == pa.schema([])


def test_limits(tmp_path):
    with pytest.raises(snapshot.InputError, match="20,000 columns, and the limit is 16,384"):
        read(write(tmp_path / "a.csv", ";".join(f"c{i}" for i in range(20_000))))
    with pytest.raises(snapshot.InputError, match=r"record at line 3 .* longer than the limit"):
        read(write(tmp_path / "a.csv", 'a,b\n1,2\n3,"' + "x\n" * 3_000_000), max_line_bytes="1MB")
