"""Notices where a row's end has come between an answer and its prompt."""

import functools

import numpy as np

from snapshot._format.tokens import ATTENTION_MASK, IGNORED, LOSS_MASKS
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.packing.documents import Documents
from snapshot._read.rows.packing.plan import Pieces
from snapshot._read.rows.packing.spec import PackedColumn
from snapshot.errors import InvalidArgumentError


def check_answers_have_prompts(
    documents: Documents, numbers: Numbers, pieces: Pieces, columns: list[PackedColumn]
) -> None:
    """No piece may have tokens to learn after others, left in an earlier row, that were there only to be read.

    A document's first token is never learnt, so it makes no prompt. Nor does the padding of a tokenizer.
    """
    marks = [(n, c) for n, c in enumerate(columns) if c.role == "labels" or c.name in LOSS_MASKS - {ATTENTION_MASK}]
    attention = [n for n, column in enumerate(columns) if column.name == ATTENTION_MASK]

    @functools.lru_cache(1)
    def prompt_and_end(place: int) -> tuple[int, int]:
        start, length = documents.offset[place], documents.lengths[place]
        values = [each[start : start + length] for each in documents.blocks[documents.block[place]]]
        is_learnt = np.logical_and.reduce([values[n] != (IGNORED if c.role == "labels" else 0) for n, c in marks])
        tokens = np.flatnonzero(values[attention[0]])[1:] if attention else np.arange(1, length)
        prompt, answer = tokens[~is_learnt[tokens]], tokens[is_learnt[tokens]]
        return (prompt[0], answer[-1]) if len(prompt) and len(answer) else (0, 0)

    for piece in np.flatnonzero(pieces.starts).tolist() if marks else ():
        prompt, end = prompt_and_end(place := int(pieces.documents[piece]))
        if prompt < pieces.starts[piece] <= end:
            raise InvalidArgumentError(
                f"Packing would cut row {numbers[place]:,} in two, so that its answer, which {marks[0][1].name!r} "
                'marks, would be learnt without its prompt. Pass mode="whole" (--pack-mode whole) to keep each '
                'document in one row, or mode="split" to cut them anyway.'
            )
