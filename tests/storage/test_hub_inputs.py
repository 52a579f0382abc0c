"""Files on the Hugging Face Hub, whose listing gives no date or ETag, only the hash that Git has for each."""

import hashlib

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import snapshot


class Hub(MemoryFileSystem):
    protocol = "hub"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("hub://"))

    def info(self, path, **options):
        info = {key: value for key, value in super().info(path).items() if key != "created"}
        return info | {"blob_id": hashlib.sha1(self.cat_file(path)).hexdigest(), "last_commit": None}


def test_a_resume_sees_a_change_of_the_same_size(tmp_path):
    fsspec.register_implementation("hub", Hub, clobber=True)
    url = f"hub://{tmp_path.name}/a.jsonl"
    Hub().pipe_file(url, b"1\n2\n")
    assert [snapshot.save(url, tmp_path / "new", mode="resume").rows for _ in range(2)] == [2, 2]
    Hub().pipe_file(url, b"1\n3\n")
    with pytest.raises(snapshot.SourceChangedError, match=r"a\.jsonl changed"):
        snapshot.save(url, tmp_path / "new", mode="resume")
