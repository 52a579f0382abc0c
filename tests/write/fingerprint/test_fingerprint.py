"""No false hit, and no false miss."""

import argparse
import collections
import datetime
import decimal
import json
import logging
import pathlib
import random
import string
import sys
import threading
import zoneinfo

import pandas
import pyarrow as pa
import pytest
from PIL import Image

import snapshot
from snapshot._write.fingerprint import modules
from tests.support import tokenizers
from tests.support.processes import output_of
from tests.write.fingerprint.cases import Private, defined, fingerprints, holding, module_with, take


def test_each_change_is_seen_and_a_new_process_is_none():
    first, second = fingerprints(1), fingerprints(2)
    assert [name for name in first if first[name][0] == second[name][0]] == []
    assert {name: unseen for name, (_, unseen) in first.items() if unseen} == {}
    code = "import json; from tests.write.fingerprint.cases import fingerprints; print(json.dumps(fingerprints(1)))"
    root = str(pathlib.Path(__file__).parents[3])
    elsewhere = json.loads(output_of(code, env={"PYTHONHASHSEED": "7", "PYTHONPATH": root}))
    assert [name for name in first if first[name][0] != elsewhere[name][0]] == []


def test_a_tokenizer_may_be_called_and_moved(tmp_path):
    import transformers

    for name in "ab":
        tokenizers.hugging_face().save_pretrained(tmp_path / name)
    one, other = (transformers.AutoTokenizer.from_pretrained(tmp_path / name) for name in "ab")
    in_python, encoding = transformers.ByT5Tokenizer(), tokenizers.tiktoken()
    before = take(holding([one, in_python, encoding]))
    for tokenizer in (one, in_python):
        tokenizer(tokenizers.TEXTS, padding="max_length", truncation=True, max_length=3)
    encoding.encode("fish")
    assert one.backend_tokenizer.truncation and one.backend_tokenizer.padding
    assert take(holding([one, in_python, encoding])) == take(holding([other, in_python, encoding])) == before


def test_comments_docstrings_and_layout_do_not_count():
    plain = "def f(x):\n if x: return json.dumps({'a': x, 'b': None})"
    dressed = '''
        import json

        def f(x):
            """Wraps it."""
            if x:  # not the empty ones
                pass
                return json.dumps(
                    {"a": x,
                     "b": None}
                )
    '''
    assert take(defined(plain, json=json, __name__="old")) == take(defined(dressed, __name__="__main__"))


def test_only_the_settings_that_are_read_count():
    def made(rank):
        step = Private(1)
        step.rank = rank
        source = "def f(x): return args.size, config['size'], step.apply(x)"
        return defined(source, args=argparse.Namespace(size=1, rank=rank), config={"size": 1, "rank": rank}, step=step)

    assert take(made(0)) == take(made(1))
    assert take(made(0))[1] == []


@pytest.mark.parametrize("use", ["import helper\ndef f(x): return helper.g(x)", "def f(x):\n import helper"])
def test_your_own_modules_are_followed(tmp_path, monkeypatch, use):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "helper.py").write_text("import deeper\ndef g(x): return x + deeper.K")

    def with_source(source):
        (tmp_path / "deeper.py").write_text(source)
        try:
            return take(defined(use))
        finally:
            sys.modules.pop("helper", None), sys.modules.pop("deeper", None)

    assert with_source("K = 1") == with_source("# one\nK = 1") != with_source("K = 2")


def test_a_value_set_on_a_module_that_a_function_imports(monkeypatch):
    def with_value(k):
        monkeypatch.setitem(sys.modules, "helpers", module_with(k))
        return take(defined("def f(x):\n from helpers import clean\n return clean"))

    assert with_value(1) == with_value(1) != with_value(2)


@pytest.mark.parametrize(("module", "name"), [(sys, "argv"), (string, "digits")])
def test_a_value_set_on_a_library(monkeypatch, module, name):
    def with_value(k):
        monkeypatch.setattr(module, name, ["script.py", k])
        return take(defined(f"def f(x): return module.{name}", module=module))

    assert with_value(1) == with_value(1) != with_value(2)


def test_of_a_library_that_is_not_installed_only_the_code_that_is_used_is_read(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "large.py").write_text("def used(x): return x\ndef other():\n import all_the_rest")
    monkeypatch.delattr(modules, "with_inner")  # no source can be read without it
    function = defined("import large\ndef f(x): return large.used(x)")
    del sys.modules["large"]
    assert take(function)[1] == []


def test_a_package_too_large_to_follow_is_named():
    source = "".join(f"def g{n}(): return {n}\n" for n in range(1001))
    source += f"ALL = [{', '.join(f'g{n}' for n in range(1001))}]\ndef f(x): return ALL"
    assert ["code of large past 1,000" in words for words in take(defined(source, __name__="large"))[1]] == [True]


def test_locks_logs_and_what_is_filled_on_first_use_are_no_obstacle(path, capsys):
    source = """
        class Lazy:
            model = None
            def get(self):
                if self.model is None:
                    self.model = random.Random()
        lazy = Lazy()
        def f(x):
            with lock:
                log.debug(x), lazy.get(), print(end="", file=out)
            return x
    """
    for _ in range(2):
        function = defined(source, log=logging.getLogger("map"), lock=threading.Lock(), random=random, out=sys.stdout)
        assert [snapshot.save(range(3), path, map=function, mode="cache").version for _ in range(2)] == [1, 1]
    assert capsys.readouterr().err == ""


def test_an_object_that_cannot_be_looked_at_does_not_stop_a_save(path):
    class Touchy:
        def __getattribute__(self, name):
            raise RuntimeError("not outside a request")

    touchy = Touchy()
    assert snapshot.save([1], path, map=lambda n: n or touchy.user).rows == 1
    with pytest.raises(snapshot.InvalidArgumentError, match=r"touchy \(Touchy\)"):
        snapshot.save([1], path, map=lambda n: n or touchy.user, mode="cache")


def test_what_a_save_does_to_its_map_is_no_change(path):
    seen = {}

    class Counting:
        def __init__(self, start):
            self.count = start

        def __call__(self, item):
            self.count += 1
            return seen.setdefault(item, self.count)

    counting = Counting(0)
    assert [snapshot.save(range(3), path, map=counting, mode="cache").version for _ in range(3)] == [1, 1, 1]
    seen.clear()
    assert snapshot.save(range(3), path, map=Counting(0), mode="cache").version == 1
    assert snapshot.save(range(3), path, map=Counting(3), mode="cache").version == 2


def test_a_dictionary_of_string_views_is_stamped(path):
    def table(word):
        return pa.table({"a": pa.DictionaryArray.from_arrays([0, None], pa.array([word], pa.string_view()))})

    assert [snapshot.save(table(word), path, mode="cache").version for word in "xxy"] == [1, 1, 2]
    assert list(snapshot.load(path)) == [{"a": "y"}, {"a": None}]


def in_palette(red):
    image = Image.new("P", (1, 1))
    image.putpalette([red, 0, 0])
    return image


def with_classes(names):
    features = {"label": {"names": names, "_type": "ClassLabel"}}
    return pa.table({"label": [0]}, metadata={"huggingface": json.dumps({"info": {"features": features}})})


NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
ALIKE = {
    "date": lambda k: [{"day": ["2020-01-01", NOON.date()][k]}],
    "zone": lambda k: [NOON.astimezone(zoneinfo.ZoneInfo(["UTC", "Asia/Tokyo"][k]))],
    "decimal": lambda k: {"price": [[str, decimal.Decimal][k]("1.5")]},
    "tuple": lambda k: [[list, tuple][k]([1, 2])],
    "one path among many": lambda k: ["a"] * 2001 + [[str, pathlib.Path][k]("b")],
    "order of keys": lambda k: [dict([("a", 1), ("b", 2)][:: 1 - 2 * k])],
    "names": lambda k: [collections.namedtuple("Pair", ["a b", "x y"][k])(1, 2)],
    "categories": lambda k: pandas.DataFrame({"a": ["x"]}, dtype=[None, "category"][k]),
    "nullable": lambda k: pandas.DataFrame({"a": [1, None]}, dtype=[float, "Int64"][k]),
    "large id": lambda k: pandas.DataFrame({"id": pandas.array([2**60 + k, None], "Int64")}),
    "classes": lambda k: with_classes([["no", "yes"], ["yes", "no"]][k]),
    "palette": lambda k: [{"mask": in_palette(k)}],
}


@pytest.mark.parametrize("case", ALIKE)
def test_data_that_only_looks_the_same_is_saved_again(path, case):
    assert [snapshot.save(ALIKE[case](k), path, mode="cache").version for k in (0, 0, 1)] == [1, 1, 2]
