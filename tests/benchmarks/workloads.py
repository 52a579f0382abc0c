"""The rows that every tool is given: dicts of an id, a label and a payload `x`, made the same in every process."""

import functools
import gc
import pathlib
import sysconfig
from dataclasses import dataclass

import numpy as np

from tests.benchmarks import corpus

TEXT_LENGTH, TOKENS_IN_A_ROW, BLOB_BYTES, VOCABULARY, LABELS = 200, 1024, 100_000, 50_000, 1000


@dataclass(frozen=True)
class Workload:
    """If `count` is more than there are values, they repeat, so that a long run needs no more memory."""

    name: str
    count: int
    batch_size: int
    values: list

    @property
    def is_tokens(self):
        return isinstance(self.values[0], np.ndarray)

    def row(self, number):
        return {"id": number, "label": number % LABELS, "x": self.values[number % len(self.values)]}

    def rows(self):
        return map(self.row, range(self.count))

    def payload_bytes(self):
        return sum(_size(self.row(number)["x"]) for number in range(self.count))


def _size(value):
    if isinstance(value, list):
        return sum(len(turn["role"]) + len(turn["content"]) + 4 * len(turn["tokens"]) for turn in value)
    return value.nbytes if isinstance(value, np.ndarray) else len(value)


def excerpts(random, lengths):
    """Python's own source is real text that every machine has."""
    sources = sorted(pathlib.Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = b"".join(source.read_bytes() for source in sources).decode("ascii", "ignore")
    starts = random.integers(len(text) - max(lengths), size=len(lengths)).tolist()
    return [text[start : start + length] for start, length in zip(starts, lengths, strict=True)]


def _token_ids(random, count):
    """Ids that follow Zipf's law, as a tokenizer's do. Drawing from an urn is much quicker than a search."""
    ranks = np.arange(VOCABULARY, dtype=np.int32)
    urn = np.repeat(ranks, np.rint(4 * VOCABULARY / (ranks + 1)).astype(int))
    return urn[random.integers(len(urn), size=count, dtype=np.int32)]


def _text(random, count):
    return excerpts(random, [TEXT_LENGTH] * count)


def _tokens(random, count):
    return list(_token_ids(random, count * TOKENS_IN_A_ROW).reshape(count, TOKENS_IN_A_ROW))


def _real_tokens(tokenizer, random, count):
    return list(corpus.token_stream(tokenizer, random, count * TOKENS_IN_A_ROW).reshape(count, TOKENS_IN_A_ROW))


def _blobs(random, count):
    return [random.bytes(BLOB_BYTES) for _ in range(count)]


def _chats(random, count):
    turns = random.integers(2, 7, size=count).tolist()
    lengths = random.integers(8, 120, size=sum(turns))
    contents = iter(excerpts(random, (4 * lengths).tolist()))
    tokens = iter(np.split(_token_ids(random, lengths.sum()), lengths.cumsum()))
    roles = ("user", "assistant")
    return [
        [{"role": roles[turn % 2], "content": next(contents), "tokens": next(tokens).tolist()} for turn in range(total)]
        for total in turns
    ]


# How to make the values, rows at full scale, and rows in a batch.
WORKLOADS = {
    "text": (_text, 200_000, 256),
    "tokens": (_tokens, 50_000, 64),
    "gpt2": (functools.partial(_real_tokens, "gpt2"), 50_000, 64),
    "xlmr": (functools.partial(_real_tokens, "xlmr"), 50_000, 64),
    "blobs": (_blobs, 2_000, 32),
    "nested": (_chats, 15_000, 64),
}
USUAL_WORKLOADS = [name for name in WORKLOADS if name != "tokens"]  # made-up ids serve where the values do not matter


@functools.cache
def make_workload(name, scale):
    make_values, full_count, batch_size = WORKLOADS[name]
    count = max(round(full_count * scale), 2 * batch_size)
    workload = Workload(name, count, batch_size, make_values(np.random.default_rng(0), count))
    gc.freeze()  # or a tool would pay for the collector's walks over the input
    return workload


def make_documents(tokens):
    """GPT-2 tokens, cut to lengths like those of web pages: a median of 400, a mean of 730 and a long tail."""
    random = np.random.default_rng(0)
    ends = np.ceil(random.lognormal(np.log(400), 1.1, tokens // 100 + 1)).astype(int).cumsum()
    values = np.split(corpus.token_stream("gpt2", random, tokens), ends[ends < tokens])
    return Workload("documents", len(values), 32, values)


def make_zipf_documents(tokens, seed=0):
    """Such lengths, of made-up ids that compress about as badly as prose."""
    random = np.random.default_rng(seed)
    ends = np.ceil(random.lognormal(np.log(400), 1, tokens // 100 + 1)).astype(int).cumsum()
    values = np.split(_token_ids(random, tokens).astype(np.uint16), ends[ends < tokens])
    gc.freeze()
    return Workload("documents", len(values), 32, values)
