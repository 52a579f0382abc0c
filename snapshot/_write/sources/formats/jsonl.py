"""JSON Lines: one value on each line that is not blank."""

import codecs
import copy
import json
import math
from collections.abc import Iterator
from typing import Any, Self

import msgspec

from snapshot._format.kinds import MAX_DEPTH
from snapshot._write.sources.formats.decoding import MAY_BE_WIDE, NOT_UTF8
from snapshot._write.sources.formats.json_columns import ColumnParser
from snapshot._write.sources.formats.lines import LineBlock, LineReader
from snapshot._write.sources.formats.reader import in_pieces
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import spelled
from snapshot._write.sources.source import BadItem, Items, Piece
from snapshot.errors import InputError

TOO_DEEP = f"nests its values more than {MAX_DEPTH} deep, which is the limit"


def _finite(literal: str) -> float:
    if math.isinf(value := float(literal)):
        raise ValueError(f"the number {literal:.40} is too large for a float")
    return value


# Slower than msgspec, but it reads what Python itself writes: NaN, Infinity and lone surrogates.
PYTHON_JSON = json.JSONDecoder(parse_float=_finite)
_decode = msgspec.json.Decoder().decode


class JsonLinesReader(LineReader):
    lenient = True
    is_for_map = False

    def for_map(self) -> Self:
        reader = copy.copy(self)
        reader.is_for_map = True
        return reader

    def holds_item(self, line: bytes) -> bool:
        return bool(line.removeprefix(codecs.BOM_UTF8).strip())

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        columns = ColumnParser(_decode, as_written=self.is_for_map or file.is_pipe)
        for block in self.blocks(file, start, stop):
            if (batch := columns.parse(block.data)) is not None:
                yield batch
                continue
            lines = block.lines()
            try:
                values = list(map(_decode, filter(bytes.strip, lines)))
            except (ValueError, msgspec.MsgspecError, RecursionError):
                held = ((index, line) for index, line in enumerate(lines) if self.holds_item(line))
                yield from in_pieces((_value(line, block, index), len(line)) for index, line in held)
            else:
                if values:
                    columns.learn(values)
                    yield Items(values)


def _value(line: bytes, block: LineBlock, index: int) -> Any:
    try:
        try:
            return _decode(line)
        except msgspec.MsgspecError:
            return PYTHON_JSON.decode(line.decode("utf-8-sig"))  # files joined with cat have marks in the middle
    except UnicodeDecodeError:
        problem = NOT_UTF8
    except RecursionError:
        problem = TOO_DEEP
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 30) : error.pos + 30].strip()
        problem = f"is not valid JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1}, near {near!r}). "
        if error.msg == "Extra data" or line.strip() in (b"[", b"{"):
            problem += f"If the file does not have one value to a line, set {spelled('format', 'json')}"
        elif "\0" in near:
            problem += MAY_BE_WIDE
        else:
            problem += "Mend it, or skip such lines with max_errors (--max-errors)"
    except ValueError as error:
        problem = f"cannot be read: {error}"
    return BadItem(InputError(f"{block.where(index)} {problem}."))
