"""Whether a first record of plain words is a row. Only the words themselves can tell `name,city` from `Ann,Oslo`."""

import re
from collections.abc import Sequence

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")
_LONG_WORD = re.compile(r"[^\W\d_]{3}|[^\0-\x7f]")  # names like `x` and `en` have none
_SENTENCE = re.compile(r" [a-z]+ [a-z]| [a-z]+[.!?]$")
_LEAST_SHARE_ALIKE = 0.1
_ENDINGS = frozenset({"name", "id", "type", "title", "date", "description", "text", "label", "code", "number"})
_USUAL_NAMES = frozenset(
    """
    abstract action address answer article attribute audio author body brand caption category channel choice chosen
    city class code col color colour column comment company completion content context correct country currency data
    date day department desc description doc document domain email emotion english entity entry example explanation
    feature field file filename first folder format gender genre group headline hypothesis id image index input
    instruction intent item key keyword kind label lang language last lemma level line link location message method
    mode model month name note number object option output owner paragraph passage path person phrase place
    post predicate premise product prompt property query question reason reference region rejected relation
    reply response result review role section sentence sentiment sex size solution source speaker species split src
    state status subject summary surname tag target task term text tgt time title token topic transcript transcription
    translation tweet type unit url user username value variable version word year
    """.split()  # noqa: SIM905
)


def are_like_their_values(names: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    """No name is a usual one for a column, and most are sentences, or are written as values below them are."""
    pairs = [(name, values) for name, values in zip(names, columns, strict=False) if name and values]
    if not pairs or any(map(_is_usual, names)) or not any(map(_LONG_WORD.search, names)):
        return False
    return 2 * sum(_is_a_value(name, values) for name, values in pairs) > len(pairs)


def _is_a_value(name: str, values: Sequence[str]) -> bool:
    is_a_sentence = bool(_SENTENCE.search(name[:200]))
    return is_a_sentence or list(map(_style, values)).count(_style(name)) >= _LEAST_SHARE_ALIKE * len(values)


def _is_usual(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name[:200])]
    are_usual = [word in _USUAL_NAMES or word.removesuffix("s") in _USUAL_NAMES for word in words]
    return (all(are_usual) or words[-1] in _ENDINGS) if words and " " in name else any(are_usual)


def _style(text: str) -> tuple[bool, ...]:
    return text[:1].isupper(), " " in text, "_" in text, any(map(str.isdigit, text[:200]))
