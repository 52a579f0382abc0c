"""What a file's first bytes say that it is, and the error for one that is not what it was taken for."""

import re

from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import spelled
from snapshot.errors import InputError

_MAGIC = re.compile(
    rb"(?P<parquet>PAR1)|(?P<arrow>ARROW1|\xff{4})|(?P<npy>\x93NUMPY)|(?P<webdataset>.{257}ustar[\0 ])"
    rb"|(?P<tfrecord>.{4}\0{4}.{4}\x0a)|(?P<json>(?:\xef\xbb\xbf)?\s*[{\[])"
    rb"|(?P<bytes>\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF|fLaC|OggS)",
    re.DOTALL,
)
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
MEGATRON_INDEX = b"MMIDIDX\0\0"
_NEVER_TEXT = (LFS_POINTER, b"PAR1\x15", b"ARROW1\0\0", b"\x93NUMPY", b"PK\x03\x04", b"\x04\x22\x4d\x18")
WEB_PAGE = re.compile(rb"(?i)\s*<(!doctype html|html)")
_NOT_READ = {
    re.escape(LFS_POINTER): "It is a Git LFS pointer, not the data. Fetch that with: git lfs pull",
    WEB_PAGE.pattern: "It is a web page, as a failed download leaves. Download the file itself.",
    rb"(?s)PK\x03\x04.{26}[^\0]{1,200}?\.npy": "It is an .npz archive. Unzip it, or save dict(numpy.load(path)).",
    rb"PK\x03\x04": (
        "It is a zip archive. Unpack it, or name its members, as in 'zip://*.csv::a.zip'. Export a spreadsheet as CSV."
    ),
    rb"\x04\x22\x4d\x18": "It is compressed with LZ4. Expand it first, with: lz4 -d",
    rb"\x1f\x8b\x08": "It is compressed twice. Expand it once first.",
    rb"FEA1": "It is in Feather's version 1. Write it again as version 2, which is Arrow's file format.",
    rb"PARE": "It is encrypted Parquet. Write it again without encryption.",
}


def format_by_content(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


def why_not_read(head: bytes) -> str | None:
    """The cause and the way out, for a well-known kind of file that no format reads."""
    return next((advice for start, advice in _NOT_READ.items() if re.match(start, head)), None)


def check_may_be_text(head: bytes, shown: str) -> None:
    """Or else the advice would be to name an encoding, and following it would give rows of nonsense."""
    if head.startswith(_NEVER_TEXT):
        raise InputError(f"Cannot read {shown} as text. {why_not_read(head) or _try_format(format_by_content(head))}")


def _try_format(found: str | None) -> str:
    return f"It starts like another format: try {spelled('format', found)}."


def unreadable(file: InputFile, format: str, reason: object) -> InputError:
    """A parser's complaint is of no use where the file is something else altogether."""
    start = f"Cannot read {file.shown} as {format}"
    if advice := why_not_read(file.head):
        return InputError(f"{start}. {advice}")
    if (found := format_by_content(file.head)) not in (None, format):
        advice = _try_format(found)
    else:
        advice = "It may be cut off, damaged or in another format. Copy or write it again, or name its format."
    return InputError(f"{start}: {' '.join(str(reason).split()).rstrip('.')[:300]}. {advice}")
