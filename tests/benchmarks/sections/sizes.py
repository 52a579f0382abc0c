"""What real tokens take on disk, however they are given."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import snapshot
from tests.benchmarks import corpus
from tests.benchmarks.checked_reads import require
from tests.benchmarks.run import Target, bytes_under, measures

_BLOCK_TOKENS = 128 << 10  # 256 KiB of uint16


def _targets(kind):
    yield Target(f"Size of GPT-2 tokens of {kind}, given as lists or int64, against uint16 with zstd", "at most", 1.03)
    yield Target(f"Size of GPT-2 tokens of {kind}, against Parquet", "under", 1)
    yield Target(f"Size of XLM-R tokens of {kind}, against Parquet", "under", 1)


@measures(*(target for kind in corpus.KINDS for target in _targets(kind)), runs=1)
def real_tokens(run, folder):
    for kind in corpus.KINDS:
        for tokenizer in corpus.TOKENIZERS:
            documents, path = corpus.documents(tokenizer, kind), folder / f"{tokenizer}-{kind}"
            documents = documents[: run.scaled(len(documents))]
            ids = np.concatenate(documents)
            ours = max(
                _saved_bytes(path / "lists", [each.tolist() for each in documents]),
                _saved_bytes(path / "int64", [each.astype(np.int64) for each in documents]),
            )
            pq.write_table(pa.table({"ids": documents}), path / "parquet", compression="zstd")
            for theirs in [_as_uint16(ids)] * (tokenizer == "gpt2") + [(path / "parquet").stat().st_size]:
                yield ours / theirs, f"{ours / len(ids):.3f} and {theirs / len(ids):.3f} bytes a token"


def _saved_bytes(path, documents):
    snapshot.save(({"ids": ids} for ids in documents), path, progress=False)
    pairs = zip(snapshot.load(path), documents, strict=True)
    require(all(np.array_equal(row["ids"], ids) for row, ids in pairs), "the tokens came back changed")
    return bytes_under(path)


def _as_uint16(ids):
    """The ids alone, with no lengths, index or checksums."""
    blocks = np.split(ids.astype(np.uint16), range(_BLOCK_TOKENS, len(ids), _BLOCK_TOKENS))
    return sum(len(pa.Codec("zstd", 1).compress(block)) for block in blocks)
