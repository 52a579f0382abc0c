"""Tiny tokenizers, built here so that nothing is downloaded."""

TEXTS = ["one fish", "two fish", "red fish blue fish"]
WORDS = ["one", "two", "red", "fish"]


def backend(words=WORDS):
    import tokenizers

    vocabulary = {word: number for number, word in enumerate(["[UNK]", "[PAD]", *words])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return tokenizer


def hugging_face(words=WORDS, **options):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_object=backend(words), unk_token="[UNK]", pad_token="[PAD]", **options)


def tiktoken(merged=b"fi", pattern=r"\S+|\s+"):
    from tiktoken import Encoding

    ranks = {bytes([byte]): byte for byte in range(256)} | {merged: 256}
    return Encoding("tiny", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
