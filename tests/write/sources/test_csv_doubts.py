"""CSV that could be meant in two ways gets an error or a warning that names the option, and clean CSV gets neither."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

import snapshot
from snapshot._notices import collecting
from snapshot._write.sources.formats import decoding
from tests.write.sources.reading import items_in_steps, plan, read, write


def warned(*paths, **options):
    """The rows, and the warnings as one text."""
    with collecting({}) as warnings:
        return read(*paths, **options), "\n".join(warnings.values())


def column(tmp_path, values, delimiter=";", **options):
    content = f"key{delimiter}value\n" + "".join(f'k{delimiter}"{value}"\n' for value in values)
    rows, warnings = warned(write(tmp_path / "a.csv", content), **options)
    return [row["value"] for row in rows], warnings


@pytest.mark.parametrize(
    "content",
    [
        "6.2,1.9,fern\n5.8,2.4,moss\n7.1,2.0,fern\n",
        "12.5,.31,1\n11.0,.29,0\n",
        "6.2,1.9,fern\n",
        "1e-3,+4\n2e-3,-1\n",
        "a.wav,3.25\nb.wav,1.5\n",
        "6,2;1,9;fern\n5;2,4;moss\n",
        "?,,-4,fern\n5.8,1,3,moss\n?,2,1,fern\n",
    ],
)
def test_a_first_row_of_measurements_is_not_taken_for_names(tmp_path, content):
    path = write(tmp_path / "a.csv", content)
    with pytest.raises(snapshot.InputError, match=r"header=False.*header=True"):
        read(path)
    assert len(read(path, header=False)) == len(read(path, header=True)) + 1 == content.count("\n")


@pytest.mark.parametrize(
    "content",
    [
        "country,2019,2020\nNorway,5.3,5.4\n",
        "model,0.5,0.75\nsmall,0.4,0.2\n",
        "1,Ann\n2,Bo\n",
        "0,1\n1,0\n",
        "yes,true\nno,false\n",
        "2024-05-01,rain\n2024-05-02,sun\n",
        "intro.wav,Hello\noutro.wav,Bye\n",
        "https://a.example/x,A cat\nhttps://b.example/y,A dog\n",
        "ham,See you\nspam,Win now\nham,Thanks\n",
    ],
)
def test_a_first_line_that_could_be_either_stays_the_header_with_a_warning(tmp_path, content):
    path = write(tmp_path / "a.csv", content)
    rows, warnings = warned(path)
    assert list(rows[0]) == content.partition("\n")[0].split(",")
    assert "header=False" in warnings
    assert warned(path, header=True) == (rows, "")


def test_numbers_with_spaces_between_them(tmp_path):
    path = write(tmp_path / "a.csv", "0.7 -0.8\n0.6 0.1\n")
    assert 'delimiter=" "' in warned(path)[1]
    assert read(path, delimiter=" ", header=False)[0] == {"column_1": 0.7, "column_2": -0.8}


def test_a_later_file_without_the_header(tmp_path):
    write(tmp_path / "a.csv", "length,width,plant\n5.8,2.4,moss\n")
    write(tmp_path / "b.csv", "6.2,1.9,fern\n7.1,2.0,fern\n")
    with pytest.raises(snapshot.InputError, match=r"b\.csv .*header=False"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("values", "mark", "numbers"),
    [
        (["1,250.75", "2,000.50"], ",", [1250.75, 2000.5]),
        (["1.250,5", "3.000,25"], ".", [1250.5, 3000.25]),
        (["1 250", "13\u202f000"], " ", [1250, 13000]),
        (["1'250.5", "1\u2019000"], "'", [1250.5, 1000.0]),
        (["1,250", "0.5"], ",", [1250.0, 0.5]),
        (["1.250", "0,5"], ".", [1250.0, 0.5]),
        (["12,50,000", "NA"], ",", [1250000, None]),
    ],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_marks_between_thousands(tmp_path, values, mark, numbers, delimiter):
    found, warnings = column(tmp_path, values, delimiter)
    assert found == values
    assert f'thousands="{mark}"' in warnings
    assert column(tmp_path, values, delimiter, thousands=mark) == (numbers, "")
    assert column(tmp_path, values, delimiter, text_columns="value") == (values, "")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["2301.10010", "2301.1001"], "'2301.10010' and '2301.1001'"),
        (["3,1", "3,9", "3,10"], "'3,1' and '3,10'"),
        (["2", "2.0"], "'2' and '2.0'"),
        (["1700000000.123456789", "1700000000.123456788"], "become one number"),
        (["$5", "$6.50"], "unit"),
        (["12 kg", "7.5 kg"], "unit"),
        (["5%", "10%"], "unit"),
        (["1.5", "2.5", "(3.5)"], "'(3.5)'"),
        (["1.5", "2,5"], "'1.5'"),
        ([" Oslo", " Rome"], "space follows the delimiter"),
    ],
)
def test_values_that_change_or_stay_text_are_pointed_out(tmp_path, values, cause):
    warnings = column(tmp_path, values)[1]
    assert cause in warnings
    assert 'text_columns="value"' in warnings
    assert column(tmp_path, values, text_columns="value") == (values, "")


def test_ids_that_collide_far_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 1000)
    write(tmp_path / "a.csv", "id\n" + "".join(f"2301.{n:04d}\n" for n in range(1, 2000)))
    write(tmp_path / "b.csv", "id\n" + "".join(f"2302.{n:05d}\n" for n in range(1, 2000)))
    assert not warned(tmp_path)[1]
    write(tmp_path / "c.csv", "id\n2301.10010\n")
    assert "'2301.1001' and '2301.10010'" in warned(tmp_path)[1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'a.wav\t"Wait, she said\nb.wav\tno."\n'),
        ("a.csv", 'a.wav|"Wait, she said\r\nb.wav|no."\r\n'),
        ("a.csv", 'a.wav,x,"Wait\nb.wav,y,she said\nc.wav,z,no."\n'),
    ],
)
def test_a_quote_that_joins_whole_rows(tmp_path, name, content):
    path = write(tmp_path / name, content)
    options = {"header": False, "delimiter": content[5]}
    assert 'quote="none"' in warned(path, **options)[1]
    assert 'quote="none"' in warned(path)[1]
    rows, warnings = warned(path, quote="none", **options)
    assert ([list(row.values()) for row in rows], warnings) == ([r.split(content[5]) for r in content.splitlines()], "")


def test_a_total_below_the_rows(tmp_path):
    assert "Line 4" in warned(write(tmp_path / "a.csv", "shop,sold\nA,1\nB,2\nTotal,3\n"))[1]


def frame(**options):
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=300) * 10.0 ** generator.integers(-12, 12, 300)
    return pd.DataFrame({"x": numbers, "y": numbers.round(1), "z": numbers.astype("float32")}).to_csv(**options)


@pytest.mark.parametrize(
    "content",
    [
        "name,city\nAnn,Oslo\nBo,Rome\n",
        "id,2019,2020\n1,5,6\n2,7,8\n",
        "question,1,2\nWhy?,yes,no\n",
        "sentence1,md5\na1,9e107d9d372bb6826bd81d3542a419d6\n",
        ",0,1\n0,5,6\n",
        "0,1\n0.5,1.5\n",
        "label,0,1,2,3\ncat,0,9,9,0\n",
        "country,2020-01-22\nNorway,5\n",
        "price,zip,ip\n1.50,007,10.0.0.1\n2.25,123,192.168.1.20\n",
        "price\n1.5\n2.50\n3\n",
        'id,text\n1,"Dear Ann,\nyes, we can"\n2,"a\nb"\n',
        'id\ttext\n1\t"two\nlines"\n',
        "kind,n\ntotal,1\npart,2\ntotal,3\n",
        *(frame(float_format=format) for format in (None, "%.2f", "%g", "%.17g", "%.18e", "%.20f")),
    ],
    ids=lambda content: content[:40],
)
def test_clean_files_get_no_warning(tmp_path, content):
    rows, warnings = warned(write(tmp_path / "a.csv", content))
    assert rows
    assert not warnings


@pytest.mark.parametrize(
    ("written", "value"), [(r'"say \"hi\""', 'say "hi"'), (r'"5\""', '5"'), (r'"a\",b"', 'a",b'), (r'"\"a"', '"a')]
)
@pytest.mark.parametrize("header", ["id,text\n", ""])
def test_escaped_quotes_name_the_option(tmp_path, written, value, header):
    path = write(tmp_path / "a.csv", f"{header}0,x\n1,{written}\n")
    with pytest.raises(snapshot.InputError, match="--escape"):
        read(path, header=bool(header))
    assert list(read(path, header=bool(header), escape="\\")[1].values()) == [1, value]


def as_spark_writes(value):
    if value and not set(value) & set(',"\r\n'):
        return value
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def without_quotes(row):
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_NONE, quotechar=None, escapechar="\\").writerow(row)
    return out.getvalue()[:-2]


@pytest.mark.parametrize(
    ("record", "options"), [(lambda row: ",".join(map(as_spark_writes, row)), {}), (without_quotes, {"quote": "none"})]
)
def test_any_escaped_text_comes_back_wherever_the_file_is_cut(tmp_path, monkeypatch, record, options):
    generator = random.Random(0)
    texts = ["".join(generator.choices('an\\\\",\n\r', k=generator.randrange(1, 6))) for _ in range(900)]
    rows = [dict(zip("abc", texts[start : start + 3], strict=True)) for start in range(0, len(texts), 3)]
    path = write(tmp_path / "a.csv", "a,b,c\n" + "".join(record(row.values()) + "\n" for row in rows))
    monkeypatch.setattr(decoding, "PIECE_BYTES", 97)
    assert items_in_steps(plan(path, escape="\\", text_columns="*", **options), 500) == rows


def test_escape_characters_outside_quotes(tmp_path):
    path = write(tmp_path / "a.csv", 'a,b,c\nC:\\new\\,5\\" disk,\\N\nx,y,1\n')
    assert warned(path, escape="\\") == (
        [{"a": "C:\\new\\", "b": '5" disk', "c": None}, {"a": "x", "b": "y", "c": 1}],
        "",
    )
    rows, warnings = warned(write(path, "a,b\n\\\\host,x\n"), escape="\\")
    assert rows == [{"a": "\\\\host", "b": "x"}]
    assert "twice outside quotes" in warnings
