"""What the columns beside the tokens get at an eos and in padding, and documents as tokenizers return them."""

import random

import numpy as np
import pytest

import snapshot
from snapshot._read.dataset import rows_of
from snapshot._read.rows.packing import buffer, whole_plan
from tests.support.loading import flat

CHATS = [
    {"input_ids": [5, 6, 7], "labels": [-100, 6, 7], "loss_mask": [0, 1, 1], "weights": [0.5] * 3},
    {"input_ids": [8, 9], "labels": [8, -100], "loss_mask": [1, 0], "weights": [2.0] * 2},
]


def saved(path, rows):
    snapshot.save(rows, path)
    return snapshot.load(path)


def plain(row):
    return {name: values.tolist() for name, values in row.items() if not name.endswith(("position_ids", "segment_ids"))}


@pytest.mark.parametrize("given", [{"eos": 50256, "pad": 3}, {"eos": {"input_ids": 50256}, "pad": {"input_ids": 3}}])
@pytest.mark.parametrize("order", [1, -1])
def test_eos_and_pad_are_tokens(path, given, order):
    assert plain(saved(path, CHATS).pack(8, ["input_ids", "labels", "loss_mask"][::order], **given)[0]) == {
        "input_ids": [5, 6, 7, 50256, 8, 9, 50256, 3],
        "labels": [-100, 6, 7, 50256, 8, -100, -100, -100],
        "loss_mask": [0, 1, 1, 1, 1, 0, 0, 0],
    }


def test_a_value_that_is_given_by_name_is_kept_and_other_columns_need_one(path):
    ds, columns = saved(path, CHATS), list(CHATS[0])
    values = {"input_ids": 2, "labels": 2, "loss_mask": 1, "weights": 1}
    row = plain(ds.pack(8, columns, eos=values, pad=values)[0])
    assert {name: each[-2:] for name, each in row.items()} == {name: [value] * 2 for name, value in values.items()}
    assert ds.pack(8, columns)[0]["weights"].tolist() == [0.5] * 3 + [2] * 2 + [0] * 3
    for argument in ("eos", "pad"):
        with pytest.raises(snapshot.InvalidArgumentError, match=f"{argument}=.'input_ids': 7, 'weights': 0"):
            ds.pack(8, columns, **{argument: 7})
    with pytest.raises(snapshot.InvalidArgumentError, match=r"columns=\['input_ids', 'labels', 'loss_mask'\]"):
        ds.pack(8)


def test_unsigned_labels_make_room_for_padding(path):
    ids = np.array([1, 65535], np.uint16)
    row = saved(path, [{"input_ids": ids, "labels": ids}]).pack(3, ["input_ids", "labels"])[0]
    assert (row["input_ids"].dtype, row["labels"].tolist()) == (np.uint16, [1, 65535, -100])


@pytest.mark.parametrize("mode", ["split", "whole"])
@pytest.mark.parametrize("spare_tokens", [0, 1 << 18])
def test_an_eos_follows_its_document_even_into_another_row(path, mode, spare_tokens, monkeypatch):
    monkeypatch.setattr(buffer, "_SPARE_TOKENS", spare_tokens)
    rng, chats = random.Random(0), []
    for number in range(1, 60):
        mask = [rng.random() < 0.5 for _ in range(rng.choice([1, 3, 4, 8]))]
        labels = [number if bit else -100 for bit in mask]
        chats.append({"input_ids": [number] * len(mask), "labels": labels, "assistant_masks": mask})
    snapshot.save(chats, path, chunk_bytes=300)
    packed = snapshot.load(path).pack(4, list(chats[0]), mode=mode, eos=99, overflow="split")
    rows = list(map(plain, packed))
    assert [plain(packed[number]) for number in range(len(rows))] == rows
    assert sorted(map(str, map(plain, packed.loader(shuffle=True)))) == sorted(map(str, rows))
    assert any(row["input_ids"][0] == 99 for row in rows)
    ids, labels, mask = (np.array(flat(row[name] for row in rows)) for name in chats[0])
    assert labels.tolist() == np.where(mask, ids, -100).tolist()
    expected = [chat["assistant_masks"][-1] for chat in chats]
    assert mask[ids == 99].tolist() == expected if mode == "split" else mask[ids == 99].sum() == sum(expected)


@pytest.mark.parametrize(("name", "off"), [("labels", -100), ("completion_mask", 0)])
def test_a_chat_is_not_cut_from_its_prompt_unasked(path, name, off, capsys, monkeypatch):
    monkeypatch.setattr(whole_plan, "_GROUP_TOKENS", 6)
    monkeypatch.setattr(whole_plan, "_LEAST_ROWS_IN_A_GROUP", 1)
    sizes = [(1, 1), (4, 2), (3, 0), (3, 3), (1, 2), (5, 1)]
    ds = saved(path, [{"input_ids": [1] * (a + b), name: [off] * a + [1] * b} for a, b in sizes])

    def packed(**options):
        return ds.pack(4, ["input_ids", name], mode="whole", **options)

    with pytest.raises(snapshot.InvalidArgumentError, match=r"Row 1 has 6 tokens.*overflow="):
        len(packed())
    assert packed(overflow="split").stats.tokens == ds.pack(4, "input_ids", mode="whole").stats.tokens == 26
    assert packed(overflow="truncate").stats.unlabelled == 2
    assert "which left 2 with no label" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "off"), [("labels", -100), ("completion_mask", 0)])
def test_without_a_mode_no_answer_is_cut_from_its_prompt(path, name, off):
    def packed(*marks, **options):
        rows = [{"input_ids": [1] * len(each), name: [1 if c == "a" else off for c in each]} for each in marks]
        snapshot.save(rows, path, mode="overwrite")
        return snapshot.load(path).pack(4, ["input_ids", name], **options)

    for chat in ("ppa", "pppa", "ppaaaa", "ppap"):
        with pytest.raises(snapshot.InvalidArgumentError, match=rf'row 1 in two.*{name}.*mode="whole"'):
            list(packed("aa", chat).loader(2, shuffle=True))
    released = packed("aa", "ppa", mode="split")
    assert [row[name].tolist()[0] for row in released] == [1, 1]
    assert rows_of(released).describe() == rows_of(packed("aa", "ppa")).describe()  # so a state goes on
    # Text with no prompt may be cut, and so may the end of a chat that has nothing left to learn.
    assert len(list(packed("aaaaaa", "paaaaa", "ppaapp", "aaaappp"))) == 7


@pytest.mark.parametrize(
    ("arguments", "released"),
    [
        ({"columns": ["labels", "input_ids"], "eos": 2}, "d74ac613d7a634b4"),
        ({"columns": ["loss_mask", "input_ids"], "eos": 2, "pad": 1, "mode": "whole"}, "249bcc5370e29298"),
        (
            {"columns": ["weights", "labels"], "eos": {"weights": 1, "labels": 2}, "pad": {"labels": -100}},
            "2896e107fe523dd8",
        ),
    ],
)
def test_a_state_names_packed_rows_as_release_3951655_did(path, arguments, released):
    assert rows_of(saved(path, CHATS).pack(4, **arguments)).describe().split()[2] == released


@pytest.mark.parametrize("mode", ["split", "whole"])
@pytest.mark.parametrize("lengths", [[3, 3, 3], [3, 0, 5, 1, 1]])
@pytest.mark.parametrize("wrap", [lambda ids: np.array([ids], np.int64), lambda ids: [ids]], ids=["array", "list"])
def test_documents_may_be_batches_of_one(tmp_path, mode, lengths, wrap):
    rows = [{"input_ids": list(range(n)), "attention_mask": [1] * n} for n in lengths]
    with snapshot.Writer(tmp_path / "wrapped") as writer:
        for number, row in enumerate([*rows, dict.fromkeys(rows[0])]):
            writer.write({name: None if ids is None else wrap(ids) for name, ids in row.items()})
            if not number:
                writer.flush()
    wrapped, expected = snapshot.load(tmp_path / "wrapped"), saved(tmp_path / "flat", rows)
    for view in (lambda ds: ds.pack(6, list(rows[0]), mode=mode, eos=9), lambda ds: ds["input_ids"].pack(6, mode=mode)):
        assert list(map(plain, view(wrapped))) == list(map(plain, view(expected)))


@pytest.mark.parametrize("several", [np.ones((2, 3), np.int64), [[1], [2]]])
def test_several_documents_in_a_row_are_refused(path, several):
    with pytest.raises(snapshot.InvalidArgumentError, match="several sequences in the column 'ids'"):
        list(saved(path, [{"ids": several[:1]}, {"ids": several}]).pack(4))
