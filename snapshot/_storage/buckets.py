"""Object stores, which create a name with a conditional write."""

from collections.abc import Sequence
from typing import Any

from snapshot._storage import faults, urls
from snapshot._storage.remote import RemoteBackend
from snapshot.errors import FailedPreconditionError

_UPLOAD_PART = 16 << 20


class BucketBackend(RemoteBackend):
    can_create = True

    def create(self, name: str, data: bytes) -> None:
        try:
            self._creator().pipe_file(self._path(name), data, mode="create")
        except Exception as error:
            if faults.is_not_implemented(error):
                problem = "has no conditional writes (it answers 501)"
            elif "requires appendable objects" in str(error):
                problem = "is a zonal bucket, where a file can be seen before it is whole"
            else:
                raise
            raise FailedPreconditionError(
                f"The store behind {urls.without_credentials(self._url)} {problem}, so commits there cannot be "
                "atomic. Save elsewhere, and copy the snapshot there."
            ) from None

    def _creator(self) -> Any:
        return self._fs


class S3Backend(BucketBackend):
    def _connect(self) -> None:
        super()._connect()
        from snapshot._storage.signed import SignedRanges  # it imports botocore

        # Another class may be registered for the scheme, or stand before it in a chain.
        is_plain = type(self._filesystem).__module__ == "s3fs.core"
        self._ranges = SignedRanges(self._filesystem) if is_plain else None

    def get_range(self, name: str, start: int, stop: int) -> Any:
        self._follow_fork()
        data = self._ranges.get(self._path(name), start, stop) if self._ranges else None
        return super().get_range(name, start, stop) if data is None else data

    def put(self, name: str, parts: Sequence[Any], durable: bool) -> None:
        data = b"".join(parts)
        try:
            self._fs.pipe_file(self._path(name), data, chunksize=_UPLOAD_PART, max_concurrency=4)
        except FileNotFoundError as error:
            if "NoSuchUpload" not in str(error.__cause__):
                raise
            # Either it was completed and the answer was lost, or the store dropped it. No two uploads share a name.
            if not self._has(name, len(data)):
                raise ConnectionError("the store lost the upload") from None

    def _has(self, name: str, size: int) -> bool:
        try:
            return self.size(name) == size
        except FileNotFoundError:
            return False


class GcsBackend(BucketBackend):
    def _creator(self) -> Any:
        self._follow_fork()
        return self._plain

    def _connect(self) -> None:
        super()._connect()
        from gcsfs.core import GCSFileSystem

        # The default client writes to a zonal bucket by appending. The plain one is refused there, as it should be.
        is_plain = type(self._filesystem) is GCSFileSystem
        self._plain = self._filesystem if is_plain else GCSFileSystem(**self._filesystem.storage_options)
