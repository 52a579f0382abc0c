import struct
import tracemalloc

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


def test_a_zstd_file_that_is_cut_anywhere_is_noticed(tmp_path):
    frame = with_window(20)
    for length in [*range(4, 30), *range(30, len(frame), 37), *range(len(frame) - 8, len(frame))]:
        with pytest.raises(snapshot.InputError, match="cut off or damaged"):
            read(write(tmp_path / "a.jsonl.zst", frame[:length]))


def test_a_small_zstd_file_is_not_expanded_all_at_once(tmp_path):
    stream, megabyte = zstandard.ZstdCompressor(1).compressobj(), b"1" * 2**20
    path = write(
        tmp_path / "a.jsonl.zst", b"".join([*(stream.compress(megabyte) for _ in range(1000)), stream.flush()])
    )
    tracemalloc.start()
    try:
        with pytest.raises(snapshot.InputError, match="longer than the limit"):
            read(path, max_line_bytes="1MiB")
        assert tracemalloc.get_traced_memory()[1] < 300 * 2**20
    finally:
        tracemalloc.stop()
