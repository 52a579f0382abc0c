"""An estimate of how many of a file's bytes each item takes, for showing progress."""

import time

from snapshot._write.sources import decompression
from snapshot._write.sources.formats import format_of_reader
from snapshot._write.sources.formats.reader import Reader
from snapshot._write.sources.input_file import InputFile

_IN_LINES = ("jsonl", "text", "csv", "tsv")
_SAMPLE_BYTES = 8 << 20
_MOST_BYTES_COUNTED, _LONGEST_COUNT = 256 << 20, 1.0


def item_bytes(reader: Reader, file: InputFile, start: int, stop: int) -> float:
    """Of the items in a range. 0 if finding out would take long."""
    if format_of_reader(reader) in _IN_LINES:
        return _line_bytes(file)
    if format_of_reader(reader) != "parquet" and file.size > _MOST_BYTES_COUNTED:
        return 0
    items, deadline = 0, time.monotonic() + _LONGEST_COUNT
    for count in reader.counts(file, start, stop):
        if time.monotonic() > deadline:
            return 0
        items += count
    return (stop - start) / max(items, 1)


def _line_bytes(file: InputFile) -> float:
    codec = decompression.codec_of(file.stored_head)
    with file.open_stored() as stored:
        content = decompression.decompressed(stored, codec, file.shown) if codec else stored
        try:
            lines = content.read(_SAMPLE_BYTES).count(b"\n")
        except decompression.DamagedStream:
            return 0
        return stored.tell() / max(lines, 1)
