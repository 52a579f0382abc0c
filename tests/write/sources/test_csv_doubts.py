"""CSV that could be meant in two ways gets an error that names the option, and all other CSV is read in silence."""

import csv
import io
import random
import re

import numpy as np
import pandas as pd
import pytest

import snapshot
from snapshot._write.sources.formats import decoding
from tests.write.sources.reading import items_in_steps, plan, read, warned, write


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
        "model,0.5,0.75\nsmall,0.4,0.2\n",
        "1,Ann\n2,Bo\n",
        "0,1\n1,0\n",
        "yes,true\nno,false\n",
        "2024-05-01,rain\n2024-05-02,sun\n",
        "img1.png,cat\nimg2.png,dog\n",
        "great movie,1\nbad film,0\n",
        "Alien,1979\nUp,2009\n",
        'tea,"1,250.75"\nrum,3.5\n',
        "I liked it a lot.,good\nIt was too long.,bad\n",
        "intro.wav,Hello\noutro.wav,Bye\n",
        "https://a.example/x,A cat\nhttps://b.example/y,A dog\n",
        "great movie,positive\nbad film,negative\n",
        "Ann,Oslo\nBo,Rome\n",
        "Great movie!,pos\nbad,neg\n",
        "I loved it,positive\nterrible,negative\n",
        "Paris,France,Europe\nLima,Peru,South America\n",
        "nice place,good\nawful food,bad\n",
        "good morning,bonjour\nthank you,merci\nsee you,salut\n",
        "New York,United States\nOslo,Norway\nLa Paz,El Salvador\n",
        "apple\nbanana\ncherry\n",
        "你好,早上好\n谢谢,再见\n",
        "10.0.0.1,web\n192.168.100.200,mail\n",
        "ham,See you\nspam,Win now\nham,Thanks\n",
        pytest.param("rare,Hi\n" + "usual,Bye\n" * 200 + "rare,Bye\n", id="a rare class"),
    ],
)
def test_a_first_row_like_the_others_is_not_taken_for_names(tmp_path, content):
    path = write(tmp_path / "a.csv", content)
    with pytest.raises(snapshot.InputError, match=r"header=False.*header=True"):
        read(path)
    assert len(read(path, header=False)) == len(read(path, header=True)) + 1 == content.count("\n")


@pytest.mark.parametrize(
    "header", ["Name,City", "First Name,Home Town", "vorname,stadt", "userName,Ort", "en,fr", "Sentences,Labels"]
)
def test_names_of_plain_words_are_a_header(tmp_path, header):
    assert list(read(write(tmp_path / "a.csv", f"{header}\nAnn,Oslo\nBo,Rome\n"))[0]) == header.split(",")


@pytest.mark.parametrize("first", ["10.0.0.1", "192.168.100.200"])
def test_an_address_is_no_header_below_a_title(tmp_path, first):
    path = write(tmp_path / "a.csv", f"ip,\n{first},web\n192.168.100.201,mail\n")
    with pytest.raises(snapshot.InputError, match="skip_rows"):
        read(path)
    assert [row["ip"] for row in read(path, skip_rows=0)] == [first, "192.168.100.201"]


def test_numbers_with_spaces_between_them(tmp_path):
    path = write(tmp_path / "a.csv", "0.7 -0.8\n0.6 0.1\n")
    with pytest.raises(snapshot.InputError, match=r'delimiter=" ".*header=False'):
        read(path)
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
    if values != ["1.250", "0,5"] or delimiter != ",":  # between commas, "0,5" may be a list
        assert repr(column(tmp_path, values, delimiter)) == repr((numbers, ""))
    assert column(tmp_path, values, delimiter, thousands=mark) == (numbers, "")
    assert column(tmp_path, values, delimiter, text_columns="value") == (values, "")


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("a\tb\n4,5\t1.200\n", [{"a": 4.5, "b": 1200}]),
        ("a\tb\n4.5\t1.200\n", [{"a": 4.5, "b": 1.2}]),
        ("a\tb\n4,5\t1,200\n", [{"a": 4.5, "b": 1.2}]),
        ('a,b\n4.5,"1,200"\n', [{"a": 4.5, "b": 1200}]),
        ("a,b\n4,1.200\n", [{"a": 4, "b": 1.2}]),
    ],
)
def test_the_other_columns_settle_a_mark(tmp_path, content, rows):
    assert repr(warned(write(tmp_path / "a.csv", content))) == repr((rows, ""))


def test_columns_that_disagree_settle_nothing(tmp_path):
    with pytest.raises(snapshot.InputError, match=r"'c' .*decimal="):
        read(write(tmp_path / "a.tsv", "a\tb\tc\n4,5\t4.5\t1.200\n"))


@pytest.mark.parametrize(
    "values",
    [
        ["2301.10010", "2301.1001"],
        ["2301.10010", "1706.03762"],
        ["3,1", "3,9", "3,10"],
        ["1700000000.123456789", "1700000000.123456788"],
        ["192.168.100.200", "10.100.200.123"],
        ["10.0.0.1", "192.168.100.200", "10.100.200.123"],
        ["101,102,103", "200,201,202"],
        ["612 345 678", "NA"],
        [" Oslo", " Rome"],
        ["17599", "PC 17601", "113803"],
        ["250.01", "008.45", "401.9"],
    ],
)
def test_ids_stay_text(tmp_path, values):
    assert column(tmp_path, values) == (values, "")


def test_one_number_in_two_forms_is_no_id(tmp_path):
    assert column(tmp_path, ["2", "2.0", "2.00", ".5", "0.5", "5.0e-1"]) == ([2, 2, 2, 0.5, 0.5, 0.5], "")


@pytest.mark.parametrize("header", ["age, job, note", "age,job,note"])
def test_a_space_after_every_delimiter(tmp_path, header):
    path = write(tmp_path / "a.csv", f'{header}\n39, State-gov, " a, b"\n, , \n50, ,"c d"\n')
    rows = [{"age": 39, "job": "State-gov", "note": " a, b"}, {"age": 50, "job": None, "note": "c d"}]
    assert warned(path) == (rows, "")


@pytest.mark.parametrize("content", ["a,b\nx, y\nz, w\n", "a,b,c\nx, y,1\nz, w,2\n"])
def test_spaces_before_one_column_are_its_own(tmp_path, content):
    assert [row["b"] for row in read(write(tmp_path / "a.csv", content))] == [" y", " w"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["$5", "$6.50"], "$5"),
        (["12 kg", "7.5 kg"], "12 kg"),
        (["5%", "10%"], "5%"),
        (["1.5", "2.5", "about 3"], "about 3"),
        (["1", "2", "(3)"], "(3)"),
        (["1", "2", "3-"], "3-"),
        (["1", "2", "-"], "-"),
        (["1", "2", "\uff13"], "\uff13"),
        (["kg", "1", "2"], "kg"),
        (["1.5", "2,5"], "2,5"),
    ],
)
def test_odd_values_do_not_turn_numbers_into_text(tmp_path, values, cause):
    with pytest.raises(snapshot.InputError, match=f'{re.escape(repr(cause))}.*text_columns="value"'):
        column(tmp_path, values)
    assert column(tmp_path, values, text_columns="value") == (values, "")


def test_what_stands_for_no_number(tmp_path):
    assert column(tmp_path, ["?", "#DIV/0!", "1.5"]) == ([None, None, 1.5], "")


def test_ids_that_collide_far_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 1000)
    write(tmp_path / "a.csv", "id\n" + "".join(f"2301.{n:04d}\n" for n in range(1, 2000)))
    write(tmp_path / "b.csv", "id\n" + "".join(f"2302.{n:05d}\n" for n in range(1, 2000)))
    assert read(tmp_path)[0] == {"id": 2301.0001}
    write(tmp_path / "c.csv", "id\n2301.10010\n")
    assert read(tmp_path)[0] == {"id": "2301.0001"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'a.wav\t"Wait, she said\nb.wav\tno."\n'),
        ("a.csv", 'a.wav|"Wait, she said\r\nb.wav|no."\r\n'),
        ("a.csv", '00001,"Wait\n00002,no."\n'),
        ("a.csv", 'a.wav,x,"Wait\nb.wav,y,she said\nc.wav,z,no."\n'),
    ],
)
def test_a_quote_that_joins_whole_rows(tmp_path, name, content):
    path = write(tmp_path / name, content)
    options = {"header": False, "delimiter": content[5]}
    with pytest.raises(snapshot.InputError, match=r'Line 1 .*quote="none"'):
        read(path, **options)
    assert len(read(path, quote='"', **options)) == 1
    rows, warnings = warned(path, quote="none", **options)
    assert ([list(row.values()) for row in rows], warnings) == ([r.split(content[5]) for r in content.splitlines()], "")


def test_a_total_below_the_rows(tmp_path):
    path = write(tmp_path / "a.csv", "shop,sold\nA,1\nB,2\nTotal,3\n")
    with pytest.raises(snapshot.InputError, match=r"Line 4 .*skip_footer=1.*skip_footer=0"):
        read(path)
    assert [len(read(path, skip_footer=count)) for count in (0, 1, 9)] == [3, 2, 0]


def frame(**options):
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=300) * 10.0 ** generator.integers(-12, 12, 300)
    return pd.DataFrame({"x": numbers, "y": numbers.round(1), "z": numbers.astype("float32")}).to_csv(**options)


@pytest.mark.parametrize(
    "content",
    [
        "name,city\nAnn,Oslo\nBo,Rome\n",
        "country,2019,2020\nNorway,5.3,5.4\n",
        "a,b,,,,\n1,2,,,,\n3,4,,,,\n",
        '"file",""\n"a.png",1\n"b.png",3\n',
        "a,b,\n1,2,x\n3,4,y\n",
        'id\ttext\n1\t"if a:\n\tb"\n2\t"two\nlines"\n',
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
