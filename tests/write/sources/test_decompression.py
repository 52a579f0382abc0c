import struct

import pytest
import zstandard

import snapshot
from tests.write.sources.reading import json_lines, read, write

ROWS = [{"id": number} for number in range(1000)]
CONTENT = json_lines(ROWS).encode()


def with_window(log):
    """As `zstd --long` writes from a pipe: the size is unknown, so the frame asks for the whole window."""
    parameters = zstandard.ZstdCompressionParameters(window_log=log, write_checksum=True)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    frame = stream.compress(CONTENT) + stream.flush()
    assert zstandard.get_frame_parameters(frame).window_size == 1 << log
    return frame


def skippable(variant):
    return struct.pack("<II", 0x184D2A50 + variant, 3) + b"abc"


def test_zstd_with_the_longest_window(tmp_path):
    assert read(write(tmp_path / "a.jsonl.zst", with_window(31))) == ROWS


@pytest.mark.parametrize("variant", [0, 13, 15])
def test_skippable_frames_anywhere(tmp_path, variant):
    content = skippable(variant) + (zstandard.compress(CONTENT) + skippable(variant)) * 2
    assert read(write(tmp_path / "a.jsonl.zst", content)) == ROWS * 2


@pytest.mark.parametrize("end", [lambda frame: frame[:-2], lambda frame: frame[:3], lambda frame: bytes(len(frame))])
def test_a_damaged_later_frame_is_noticed(tmp_path, end):
    frame = with_window(20)
    with pytest.raises(snapshot.InputError, match="cut off or damaged"):
        read(write(tmp_path / "a.jsonl.zst", frame + end(frame)))
