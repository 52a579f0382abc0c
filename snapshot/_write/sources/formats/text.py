"""Text files: a row `{"text": line}` for each line, blank ones too."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from snapshot._notices import warn
from snapshot._write.sources.formats.decoding import HAS_NUL, NOT_UTF8, has_stray_nul
from snapshot._write.sources.formats.lines import LineBlock, LineReader
from snapshot._write.sources.formats.reader import in_pieces
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.source import BadItem, Piece
from snapshot.errors import InputError

_SCHEMA = pa.schema({"text": pa.string()})
_LONE_CR = (
    "holds a carriage return, which is kept as text, because other lines end with a line feed. If it ends a line too, "
    "split the text there in map."
)


class TextReader(LineReader):
    def holds_item(self, line: bytes) -> bool:
        return True

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        warned = False
        for block in self.blocks(file, start, stop):
            data = block.data.replace(b"\r\n", b"\n") if b"\r" in block.data else block.data
            if has_stray_nul(data, self.options):  # not a bad item: the lines without one would be nonsense too
                line = data.count(b"\n", 0, data.index(b"\0"))
                raise InputError(f"{block.where(line)} {HAS_NUL}.")
            if not warned and (position := data.find(b"\r")) >= 0:
                warned = True
                where = block.where(data.count(b"\n", 0, position))
                warn("text line ends", f"{where} {_LONE_CR}")
            lines = pc.split_pattern(pa.array([data], pa.binary()), b"\n").values[:-1]
            try:
                column = lines.cast(pa.string())
            except pa.ArrowInvalid:
                yield from in_pieces(
                    (_row(line, block, index), len(line)) for index, line in enumerate(lines.to_pylist())
                )
            else:
                yield pa.record_batch([column], schema=_SCHEMA)

    def empty_schema(self, file: InputFile) -> pa.Schema:
        return _SCHEMA


def _row(line: bytes, block: LineBlock, index: int) -> dict[str, str] | BadItem:
    try:
        return {"text": line.decode()}
    except UnicodeDecodeError:
        return BadItem(InputError(f"{block.where(index)} {NOT_UTF8}."))
