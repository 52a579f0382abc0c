"""Real tokens: Python's standard library and GSM8K, tokenised once and kept in an ignored folder.

Make them with: python -m tests.benchmarks.corpus GSM8K/test.jsonl
"""

import argparse
import json
import sysconfig
from pathlib import Path

import numpy as np

from tests.benchmarks.processes import ROOT

FOLDER = ROOT / ".tools" / "corpus"
TOKENIZERS = {"gpt2": "openai-community/gpt2", "xlmr": "FacebookAI/xlm-roberta-base"}
KINDS = ("code", "prose")
_MOST_CHARACTERS = 30_000  # of a file, so that a few generated tables do not make up the corpus


def documents(tokenizer, kind):
    """An int32 array for each source file or problem."""
    file = FOLDER / f"{tokenizer}-{kind}.npz"
    if not file.exists():
        raise FileNotFoundError("There are no real tokens yet: run `python -m tests.benchmarks.corpus --help`.")
    with np.load(file) as stored:
        return np.split(stored["ids"], stored["lengths"].cumsum()[:-1])


def token_stream(tokenizer, random, count):
    """All the documents end to end, over and over in new orders. A repeat is too far away for a codec to use."""
    pool = [document for kind in KINDS for document in documents(tokenizer, kind)]
    rounds = count // sum(map(len, pool)) + 1
    return np.concatenate([pool[number] for _ in range(rounds) for number in random.permutation(len(pool))])[:count]


def tokenizer_file(name):
    """It is downloaded once."""
    from tokenizers import Tokenizer

    if not (file := FOLDER / f"{name}.json").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        file.write_text(Tokenizer.from_pretrained(TOKENIZERS[name]).to_str(), "utf-8")
    return str(file)


def _code():
    files = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    texts = (file.read_text("utf-8", "replace") for file in files if "site-packages" not in file.parts)
    return [text[:_MOST_CHARACTERS] for text in texts if text.strip()]


def _prose(file):
    return ["{question}\n{answer}".format_map(json.loads(line)) for line in file.read_bytes().splitlines()]


def main():
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.corpus", description=__doc__.splitlines()[0])
    parser.add_argument("gsm8k", type=Path, help="test.jsonl of https://github.com/openai/grade-school-math")
    texts = {"code": _code(), "prose": _prose(parser.parse_args().gsm8k)}
    for name in TOKENIZERS:
        tokenizer = Tokenizer.from_file(tokenizer_file(name))
        for kind in KINDS:
            ids = [np.array(each.ids, np.int32) for each in tokenizer.encode_batch_fast(texts[kind])]
            np.savez(FOLDER / f"{name}-{kind}.npz", ids=np.concatenate(ids), lengths=list(map(len, ids)))
            print(f"{name}, {kind}: {sum(map(len, ids)):,} tokens in {len(ids):,} documents")


if __name__ == "__main__":
    main()
