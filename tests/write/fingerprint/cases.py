"""Maps, each made from a number. Another number must change the fingerprint, and another process must not."""

import argparse
import collections
import dataclasses
import decimal
import enum
import functools
import operator
import os
import re
import textwrap
import threading
import types

import msgspec
import numpy as np
import pandas
import polars
import pyarrow as pa
import pydantic
import regex
import torch

from snapshot._write.fingerprint.comparison import Comparison
from tests.support import tokenizers


def take(function):
    comparison = Comparison()
    return comparison.of_callable(function, "map"), list(comparison.unseen)


def holding(value):
    return lambda row: (value, row)


def defined(source, **names):
    exec(textwrap.dedent(source), names)
    return names["f"]


class Private:
    def __init__(self, value):
        self._value, self._lock = value, threading.Lock()

    def __call__(self, row):
        return self.apply(row)

    def apply(self, row):
        return self._value, row


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@dataclasses.dataclass
class Settings:
    _size: int


class Scaled(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self._scale = scale

    def forward(self, x):
        return x * self._scale


def linear(k):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False))
    torch.nn.init.constant_(model[0].weight, k)
    model.register_forward_hook(lambda *_: None)
    return model


def bert(k):
    import transformers

    torch.manual_seed(k)
    sizes = {"vocab_size": 8, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    return transformers.BertModel(transformers.BertConfig(**sizes, intermediate_size=4))


def config(k):
    import transformers

    return transformers.BertConfig(rules_file=str(k))


def byte_tokenizer(k):
    import transformers

    return transformers.ByT5Tokenizer(extra_ids=k)


def truncating(k):
    tokenizer = tokenizers.backend()
    tokenizer.enable_truncation(k)
    return tokenizer


def with_a_token(k):
    tokenizer = tokenizers.hugging_face()
    tokenizer.add_tokens([f"<{k}>"])
    return tokenizer


def in_a_cycle(k):
    first = {"k": k}
    first["next"] = [Slotted(first)]
    return first


def swaps(k):
    return dict([("a", "b"), ("b", "c")][:: 3 - 2 * k])


class Decorator:
    def __init__(self, function):
        self.function = function

    def __get__(self, owner, kind):
        return functools.partial(self.function, owner)


def decorated(decorator, name, k):
    source = f"class Step:\n @decorator\n def {name}(self, x): return K\nf = Step"
    return defined(source, decorator=decorator, K=k)


def in_a_module(source, k):
    """As if it had been read from a file on import."""
    package, settings = types.ModuleType("project"), types.ModuleType("project.settings")
    package.settings, settings.SIZE, settings.PROCESS = settings, k, os.getpid()
    return defined(source, project=package, step=Private(settings))


def module_with(k):
    module = types.ModuleType("helpers")
    module.clean = k
    return module


def words(k):
    return tokenizers.WORDS[k:]


HELD = {
    "tokenizer": lambda k: tokenizers.hugging_face(words(k)),
    "its settings": lambda k: tokenizers.hugging_face(padding_side=["", "left", "right"][k]),
    "its added tokens": with_a_token,
    "its method": lambda k: tokenizers.hugging_face(words(k)).encode,
    "tokenizer in Python": byte_tokenizer,
    "bare tokenizer": lambda k: tokenizers.backend(words(k)),
    "its truncation": truncating,
    "tiktoken": lambda k: tokenizers.tiktoken(b"f%d" % k),
    "its pattern": lambda k: tokenizers.tiktoken(pattern="." * k).encode,
    "pattern": lambda k: re.compile("a", [0, re.I, re.M][k]).sub,
    "regex": lambda k: regex.compile("a" * k),
    "memory": lambda k: memoryview(bytes([k])),
    "array": lambda k: np.arange(4).reshape(k, -1),
    "its fields": lambda k: np.zeros(2, [(f"f{k}", "i1"), ("g", "i8")]),
    "its mask": lambda k: np.ma.masked_equal([1, 2], k),
    "its objects": lambda k: np.array([Slotted(k)]),
    "weights": linear,
    "model": bert,
    "own module": Scaled,
    "half tensor": lambda k: torch.full([2], k, dtype=torch.bfloat16),
    "sparse tensor": lambda k: (torch.eye(2) * k).to_sparse(),
    "frame": lambda k: pandas.DataFrame({"a": [k], "b": ["x"]}),
    "series": lambda k: pandas.Series([1], index=[k]),
    "large ints and nulls": lambda k: pandas.Series([2**60 + k, None], dtype="Int64"),
    "ordered categories": lambda k: pandas.Series(pandas.Categorical(["a"], ordered=k == 1)),
    "struct's type": lambda k: msgspec.defstruct("Row", [("a", [None, int, float][k])]),
    "struct's default": lambda k: msgspec.defstruct("Row", [("a", int, k)]),
    "times": lambda k: pandas.Series(pandas.to_datetime([k], utc=True)),
    "timestamp": pandas.Timestamp,
    "polars": lambda k: polars.DataFrame({"a": [k]}),
    "inner dictionary": lambda k: pa.array([[str(k)]], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
    "set": lambda k: {"a", "b", "c", ("d", k), frozenset("xyz")},
    "order of numbers": lambda k: dict([(1, 2), (2, 3)][:: 3 - 2 * k]),
    "order of a long dict": lambda k: dict.fromkeys(map(str, range(2000)[:: 3 - 2 * k]), "a"),
    "tuple in a long list": lambda k: [*([n] for n in range(2000)), [None, list, tuple][k]("ab")],
    "file of a config": config,
    "annotation": lambda k: dataclasses.make_dataclass("Row", [("a", [None, int, float][k] | None)]),
    "long list": lambda k: [{"n": n, "tags": {"a", "b", str(k)}} for n in range(2000)],
    "long list of objects": lambda k: [*([n] for n in range(2000)), Settings(k)],
    "list or tuple": lambda k: [(), [1], (1,)][k],
    "int or float": lambda k: [0, 1, 1.0][k],
    "deque": lambda k: collections.deque([k]),
    "default": lambda k: collections.defaultdict(lambda: k),
    "named tuple": lambda k: collections.namedtuple("Pair", f"a{k}")(0),
    "enum": lambda k: enum.Enum("Kind", {"A": k}).A,
    "decimal": decimal.Decimal,
    "dataclass": Settings,
    "slots": Slotted,
    "cycle": in_a_cycle,
    "library object": lambda k: textwrap.TextWrapper(width=k),
    "cached function": lambda k: functools.cache(lambda: k),
    "dict's method": lambda k: {"x": k}.get,
}
MAPS = {
    **{name: lambda k, make=make: holding(make(k)) for name, make in HELD.items()},
    "the tokenizer itself": HELD["tokenizer"],
    "private attribute": lambda k: Private(tokenizers.backend(words(k))),
    "bound method": lambda k: Private(k).apply,
    "partial": lambda k: functools.partial(pow, exp=k),
    "ufunc": lambda k: [None, np.sin, np.cos][k],
    "function's attribute": lambda k: holding(defined(f"def f(): pass\nf.k = {k}")),
    "default of a model": lambda k: holding(pydantic.create_model("Row", a=(int, k))),
    "getter": operator.itemgetter,
    "keyword": lambda k: defined(f"def f(x): return dict(a{k}=x)"),
    "handler": lambda k: defined(f"def f(x):\n try: return x.a\n except {['', 'OSError', 'KeyError'][k]}: pass"),
    "operator": lambda k: defined(f"def f(x): return x {' +-'[k]} x"),
    "helper's global": lambda k: defined("def g(): return K\ndef f(x): return [g() for _ in x]", K=k),
    "class attribute": lambda k: defined(f"class B: k = {k}\nclass f(B):\n def __call__(self, x): return self.k"),
    "inherited": lambda k: defined(
        f"class B:\n def __call__(s, x): return {k}\n"
        "class C(B):\n def __call__(s, x): return super().__call__(x)\nf = C()"
    ),
    "setting": lambda k: defined("def f(x): return args.size", args=argparse.Namespace(size=k)),
    "lookup": lambda k: defined("def f(x): return str(TABLE[x])", TABLE=dict.fromkeys(set("abcdef"), k)),
    "order of a loop": lambda k: defined(
        "def f(x):\n for old, new in SWAPS.items(): x = x.replace(old, new)\n return x",
        SWAPS=swaps(k),
    ),
    "order in a helper": lambda k: defined("def g(d): return list(d)\ndef f(x): return g(SWAPS)", SWAPS=swaps(k)),
    "order in a pattern": lambda k: defined("def f(x): return '|'.join(map(str, SWAPS))", SWAPS=swaps(k)),
    "order by language": lambda k: defined("def f(x): return list(SWAPS[x])", SWAPS={"en": swaps(k)}),
    "order of an attribute": lambda k: Private(swaps(k)),
    "lookup of text": lambda k: defined(
        "def f(x): return x in TABLE and TABLE[x['a'].lower()] or TABLE.get(x)",
        TABLE={letter: letter * k for letter in set("abcdef")},
    ),
    "lookup in an attribute": lambda k: defined(
        "class Step:\n def __init__(s, table): s.table = table\n def go(s, x): return s.table[x]\n"
        "f = lambda x, steps=[Step(TABLE)]: steps[0].go(x)",
        TABLE={letter: letter * k for letter in set("abcdef")},
    ),
    "lookup in a vocabulary": lambda k: defined(
        "def f(x): return IDS[x]", IDS=tokenizers.hugging_face(words(k)).get_vocab()
    ),
    "looked up here, and looped over there": lambda k: defined(
        "def g(s): return list(s.table)\ndef f(x): return a.table[x], g(b)",
        **dict.fromkeys("ab", types.SimpleNamespace(table=swaps(k))),
    ),
    "setting that is tested": lambda k: defined(
        "def f(x):\n if args.lang: x.lang = args.lang", args=argparse.Namespace(lang=k)
    ),
    "global that is assigned": lambda k: defined("def f(x):\n global K\n K = K or 5\n return K", K=k),
    "results in a cache": lambda k: defined(
        f"import functools\nKS = [{k}]\n@functools.lru_cache\ndef g(): return KS.pop()\ng()\ndef f(x): return g()"
    ),
    "getattr of a module": lambda k: defined("def f(x): return getattr(helpers, x)", helpers=module_with(k)),
    "subclasses": lambda k: defined(f"class B: pass\nclass C(B): k = {k}\ndef f(x): return B.__subclasses__()"),
    "name through a list": lambda k: defined(
        f"def g{k}(): pass\nSTEPS = [g{k}]\ndef f(x): return [step.__name__ for step in STEPS]"
    ),
    "cached call": lambda k: decorated(functools.cache, "__call__", k),
    "dispatched call": lambda k: decorated(functools.singledispatchmethod, "__call__", k),
    "decorator that is a class": lambda k: decorated(Decorator, "apply", k),
    "docstring as a prompt": lambda k: defined(f"def g(): '{k}'\ndef f(x): return g.__doc__ + x"),
    "setting of a package": lambda k: in_a_module("def f(x): return project.settings.SIZE", k),
    "setting of a held module": lambda k: in_a_module("def f(x): return step._value.SIZE", k),
}


def fingerprints(k):
    return {name: take(make(k)) for name, make in MAPS.items()}
