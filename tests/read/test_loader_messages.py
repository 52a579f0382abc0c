"""Messages about packed rows name the real cause, and a way out that works."""

import itertools

import pytest

import snapshot


def test_another_packed_length_advises_no_stage(path):
    snapshot.save([[1, 2, 3]] * 40, path)
    ds = snapshot.load(path)
    loader = snapshot.mix({"a": ds.pack(4)}).loader(2)
    list(itertools.islice(loader, 3))
    with pytest.raises(snapshot.StateMismatchError, match="another length: no stage can change that"):
        snapshot.mix({"a": ds.pack(8)}).loader(2).load_state_dict(loader.state_dict())
    with pytest.raises(snapshot.SchemaError, match="start a new mixture"):
        snapshot.mix({"a": ds.pack(4), "b": ds.pack(8)}, [(0, {"a": 1}), (6, {"b": 1})])


def test_whole_documents_wait_for_their_group(path, capsys):
    snapshot.save([[1, 2, 3]] * 40, path, finish=False)
    packed = snapshot.load(path, wait=True, timeout=0.2).pack(8, mode="whole")[2:]
    with pytest.raises(snapshot.WaitTimeoutError, match="groups of 1,048,576 tokens, and the next has 120") as error:
        list(packed.loader(2))
    assert "path" not in str(error.value).replace(str(path), "") and "groups of" in capsys.readouterr().err


def test_a_mixture_prints_its_shares_of_real_tokens(path):
    snapshot.save([[1, 2, 3, 4, 5]] * 8, path)
    ds = snapshot.load(path)
    mixture = snapshot.mix({"whole": ds.pack(8, mode="whole"), "split": ds.pack(8)}, {"whole": 1, "split": 1})
    assert [line.split()[2:4] for line in repr(mixture).splitlines()[1:]] == [
        ["share", "tokens"],
        ["50%", "38.5%"],
        ["50%", "61.5%"],
    ]
