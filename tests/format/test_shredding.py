"""Rows that are captured by code made for their type give what `capture` does."""

import collections
import copy
import enum
import random

import numpy as np
import pytest

import snapshot
from snapshot._format.capture import ByteBudget, capture_each
from snapshot._format.encode import encode_rows
from snapshot._format.rowtype import Conflict, RowType
from snapshot._format.shredding import RowCapturer, assembled, encode_captured
from snapshot._write.fingerprint.stamps import digest
from snapshot._write.workers.options import SaveOptions
from tests.support.rows import assert_same

Colour = enum.IntEnum("Colour", ["RED"])
ODD = [
    *(None, True, 7, 2**31, 2**70, 0.5, "é", "\ud800", b"b", bytearray(b"b"), Colour.RED, np.int64(3), np.arange(2)),
    *([], [1], [True, 1], [None, 1], [np.int64(1), True, False, 1], [b"", 1], [[], 1], [2**31, 1], [0.5, 1], (1, 2)),
    *({}, {"role": "a"}, {1: 2}, [{}], [None], collections.OrderedDict(a=1), object()),
]


def chat(number):
    turns = [{"role": "é" * turn, "ids": [number, -1, 105, 91] * turn} for turn in range(number % 4)]
    return {"id": number, "turns": turns, "grid": [[[number]] * (number % 3)], "meta": {"a": 0.5, "b": [b"b"]}}


def places_in(value):
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from places_in(value[key])


def shredded(rows, like):
    capturer, captured = RowCapturer(), []
    capturer.expect(RowType.of(encode_rows(capture_each(like))))
    assert not capturer.into(captured, iter(rows), ByteBudget(1 << 30))
    return captured


def outcome(encode, rows, rules):
    try:
        batch = encode(rows, rules)
    except Conflict as conflict:
        return conflict.at("a row")
    return batch.schema.serialize(), batch.serialize()


@pytest.mark.parametrize("options", [{}, {"exact": True}], ids=["plain", "exact"])
def test_any_value_in_any_place_gives_the_batch_of_captured_rows(options):
    rules, pick, whole = SaveOptions.checked(**options).rules(False), random.Random(0), 0
    for odd in ODD * 5:
        rows = copy.deepcopy(list(map(chat, range(pick.randint(1, 5)))))
        container, key = pick.choice(list(places_in(pick.choice(rows))))
        container[key] = odd
        captured = shredded(rows, map(chat, range(4)))
        assert outcome(encode_captured, captured, rules) == outcome(encode_rows, capture_each(rows), rules)
        whole += dict not in map(type, captured)
    assert 20 < whole < len(ODD) * 5 - 20


@pytest.mark.parametrize("text", ["a", "\ud800"])
def test_a_resume_knows_a_shredded_row_whatever_the_order_of_its_keys(text):
    row = dict(reversed((chat(3) | {"id": text}).items()))
    (captured,) = shredded([row], [chat(3)])
    assert type(captured) is not dict
    assert digest(assembled(captured)) == digest(capture_each([row])[0])


def test_a_resume_knows_a_shredded_row_whatever_the_class_of_its_keys():
    row = {enum.StrEnum("Key", ["a"]).a: "\ud800", np.str_("b"): 1}
    (captured,) = shredded([row], [{"a": "", "b": 0}])
    assert type(captured) is not dict
    assert digest(assembled(captured)) == digest(capture_each([row])[0])


def test_a_cycle_where_ints_were_is_refused(path):
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(snapshot.SchemaError, match=r"item 1000.*nested more than"):
        snapshot.save(({"a": cycle if number == 1000 else [1]} for number in range(1001)), path, chunk_bytes=10_000)


def test_keys_are_never_code():
    rows = [{"') or 1/0 #\n": 1, "": [{"v1": "a"}]}]
    assert list(map(assembled, shredded(rows, rows))) == rows


def test_a_generator_may_reuse_every_part_of_its_row(path):
    def rows():
        row = {"id": 0, "turns": [{"ids": [0, 0], "seen": np.zeros(2, int)}], "note": "", "tags": ["a"]}
        for number in range(3000):
            turn = row["turns"][0]
            row["id"] = turn["ids"][1] = turn["seen"][0] = number
            row["tags"][0] = str(number)
            row["note"] = None if number == 1000 else "a"
            if number in (1500, 2500):
                row["turns"].append({"ids": None if number == 2500 else [], "seen": turn["seen"]})
            yield row

    snapshot.save(rows, path, chunk_bytes=20_000)
    assert_same(list(snapshot.load(path)), list(map(copy.deepcopy, rows())))


def test_the_row_that_does_not_fit_is_named(path):
    rows = ({"a": [1], "b": "text" if number == 3000 else 1} for number in range(4000))
    with pytest.raises(snapshot.SchemaError, match="item 3000"):
        snapshot.save(rows, path, chunk_bytes=20_000)
