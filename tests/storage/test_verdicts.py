"""What a store's faults are taken for. Only proven damage is `CorruptError`, and a passing fault stops nothing."""

import collections
import contextlib
import gzip
import http.server
import pickle
import random
import zipfile

import botocore.exceptions
import pytest

import snapshot
from snapshot._storage.store import open_store
from tests.support import gcs, proxy
from tests.support.rows import round_trip

ROWS = [{"i": i, "text": f"row {i} " * 50} for i in range(300)]


@contextlib.contextmanager
def website(folder, missing=404, refusal=lambda path: None):
    """Like a CDN, it takes a range from the compressed body if the client accepts one."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            file = folder / self.path.partition("?")[0].lstrip("/")
            if status := refusal(self.path) or (None if file.is_file() else missing):
                return self.send_error(status)
            body, compressing = file.read_bytes(), "gzip" in self.headers.get("Accept-Encoding", "gzip")
            body = gzip.compress(body) if compressing else body
            if span := self.headers.get("Range"):
                first, last = map(int, span.removeprefix("bytes=").split("-"))
                body = body[first : last + 1]
            self.send_response(206 if span else 200)
            self.send_header("Content-Length", len(body))
            if compressing:
                self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            return self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with proxy.serving(Handler) as site:
        yield site


@pytest.fixture
def saved(path):
    snapshot.save(ROWS, path, compression=None, chunk_bytes="50KB")
    return path


def test_a_server_that_compresses_is_asked_not_to(saved, tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(f'{{"i": {i}}}\n' for i in range(20_000)))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.jsonl", "a.jsonl")
    with website(tmp_path) as site:
        assert list(snapshot.load(f"{site}/snapshot", storage_options={"headers": {"X-Team": "a"}})) == ROWS
        for number, url in enumerate([f"{site}/a.jsonl", f"zip://a.jsonl::{site}/a.zip"]):
            assert round_trip(url, tmp_path / f"copy{number}") == [{"i": i} for i in range(20_000)]


@pytest.mark.parametrize("run", [1, 2, 3, 4, 8])
def test_a_run_of_503s_is_not_damage(saved, run, steady_clock):
    seen = collections.Counter()

    def busy_at_first(path):
        seen[path] += 1
        return 503 if seen[path] <= run else None

    with website(saved, refusal=busy_at_first) as site:
        assert list(snapshot.load(site)) == ROWS
        seen.clear()
        chunk = next(saved.glob("streams/*/*"))
        assert open_store(site).size(str(chunk.relative_to(saved))) == chunk.stat().st_size


def test_lasting_503s_are_a_storage_error(saved, steady_clock):
    with website(saved, refusal=lambda path: 503 * ("/streams/" in path)) as site:
        with pytest.raises(snapshot.StorageError, match="503"):
            snapshot.load(site)[0]
        next(saved.glob("streams/*/*")).unlink()
    with website(saved) as site, pytest.raises(snapshot.CorruptError, match="missing"):
        list(snapshot.load(site))


def test_a_public_bucket_that_answers_403_for_what_is_missing(saved):
    expired = []
    with website(saved, missing=403, refusal=lambda path: 403 * any(name in path for name in expired)) as site:
        dataset = snapshot.load(site)
        assert list(dataset) == list(pickle.loads(pickle.dumps(dataset))) == ROWS
        assert snapshot.verify(site).state == "finished"
        store = open_store(site)
        assert store.read("snapshot.json") and store.read("absent") is None
        expired.append("/streams/")
        with pytest.raises(snapshot.StorageError, match="403"):
            snapshot.load(site)[0]
        expired.append("/")
        for call in (lambda: store.read("absent"), lambda: snapshot.load(site)):
            with pytest.raises(snapshot.StorageError, match="403"):
                call()


def test_a_403_is_a_refusal_where_the_missing_get_404(saved):
    """Taken for absent, the newest record would leave a reader with an older version, in silence."""
    first = {record.name for record in saved.glob("manifest/*/*/*.json")}
    snapshot.save(ROWS, saved, mode="append")
    forbidding = website(saved, refusal=lambda path: 403 * ("/manifest/" in path and path[-14:] not in first))
    with forbidding as site, pytest.raises(snapshot.StorageError, match="403"):
        snapshot.load(site)


@pytest.mark.parametrize(("fault", "uploads"), [("completed twice", 1), ("no upload", 2)])
def test_an_upload_that_the_store_no_longer_knows(s3, fault, uploads):
    completions = []

    def fault_for(method, path, headers):
        if method == "POST" and "uploadId" in path:
            completions.append(path)
            return fault if len(completions) == 1 else None
        return None

    rows = [random.Random(0).randbytes(33 << 20)]
    with proxy.faulty(s3.options["endpoint_url"], fault_for) as endpoint:
        snapshot.save(rows, s3.url, storage_options=s3.options | {"endpoint_url": endpoint})
    assert list(snapshot.load(s3.url, storage_options=s3.options)) == rows
    assert len(completions) == uploads


def test_a_store_without_conditional_writes_is_refused_at_once(s3):
    refused = []

    def fault_for(method, path, headers):
        return refused.append(path) or "unknown header" if "If-None-Match" in headers else None

    snapshot.save([1], f"{s3.url}/copied", storage_options=s3.options)
    with proxy.faulty(s3.options["endpoint_url"], fault_for) as endpoint:
        options = s3.options | {"endpoint_url": endpoint}
        for name in ("new", "copied"):
            with pytest.raises(snapshot.FailedPreconditionError, match="no conditional writes"):
                snapshot.save([2], f"{s3.url}/{name}", mode="overwrite", storage_options=options)
        assert list(snapshot.load(f"{s3.url}/copied", storage_options=options)) == [1]
    assert len(refused) == 2


def test_other_s3_servers_get_a_signed_body_in_place_of_amazons_checksums(s3):
    signed = []

    def fault_for(method, path, headers):
        headers = {name.lower(): value for name, value in headers.items()}
        signed.extend([headers["x-amz-content-sha256"]] if method == "PUT" else [])
        return "unknown header" if any("checksum" in name for name in headers) else None

    with proxy.faulty(s3.options["endpoint_url"], fault_for) as endpoint:
        assert round_trip(ROWS, s3.url, storage_options=s3.options | {"endpoint_url": endpoint}) == ROWS
    assert {len(digest) for digest in signed} == {64}


def test_credentials_that_cannot_be_fetched_for_a_moment(s3, monkeypatch):
    store = open_store(s3.url, s3.options)
    store.put("a", [b"a"])
    get, errors = store.backend.get, [botocore.exceptions.CredentialRetrievalError(provider="role", error_msg="busy")]

    def failing(name):
        if errors:
            raise errors.pop()
        return get(name)

    monkeypatch.setattr(store.backend, "get", failing)
    assert store.read("a") == b"a"
    errors.append(botocore.exceptions.NoCredentialsError())
    with pytest.raises(snapshot.StorageError, match="NoCredentialsError"):
        store.read("a")


def test_the_refusals_of_gcs():
    answers = []
    with proxy.serving(gcs.handler(lambda method: answers.pop() if answers and method == "POST" else None)) as endpoint:
        store = open_store("gs://bucket/refusals", {"endpoint_url": endpoint, "token": "anon", "project": "tests"})
        answers.append((403, "User Rate Limit Exceeded"))
        assert store.create("a", b"a") is None
        answers.append((403, "The caller does not have storage.objects.create access."))
        with pytest.raises(snapshot.StorageError, match="does not have"):
            store.create("b", b"b")
        answers.append((400, "This bucket requires appendable objects."))
        with pytest.raises(snapshot.FailedPreconditionError, match="zonal"):
            store.create("b", b"b")
