import gzip
import http.server
import io
import threading
import uuid
import zipfile
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import snapshot
from snapshot._write.sources.planning import plan_files
from tests.write.sources.reading import DATA, items, items_in_steps, json_lines, plan, ranges, read, saved

ROWS = [{"id": i} for i in range(50)]
PARQUET = io.BytesIO()
pq.write_table(pa.Table.from_pylist(ROWS), PARQUET, row_group_size=20)
CONTENT = {
    "a.jsonl": json_lines(ROWS).encode(),
    "a.jsonl.gz": gzip.compress(json_lines(ROWS).encode()),
    "a.csv": ("id\n" + "".join(f"{i}\n" for i in range(50))).encode(),
    "a.parquet": PARQUET.getvalue(),
}


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves /<manner>/<name>."""

    def do_GET(self):
        _, manner, name = self.path.partition("?")[0].split("/", 2)
        body, status, headers = CONTENT.get(name), 200, {}
        if body is None or manner == "forbidden":
            return self.send_error(404 if body is None else 403)
        if self.command == "GET" and self.server.faults:
            return self.send_error(self.server.faults.pop())
        if manner in ("ranges", "short") and "Range" in self.headers:
            low, high = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            high = min(high, low + 99) if manner == "short" else high
            status, headers, body = 206, {"Content-Range": f"bytes {low}-{high}/{len(body)}"}, body[low : high + 1]
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if manner == "html" else "application/octet-stream")
        for key, value in (headers | ({} if manner == "unsized" else {"Content-Length": len(body)})).items():
            self.send_header(key, value)
        self.end_headers()
        return self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def web():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("manner", ["ranges", "short", "whole", "unsized", "html"])
@pytest.mark.parametrize("name", CONTENT)
def test_web_servers_of_every_manner(web, manner, name):
    source = plan(f"{web.url}/{manner}/{name}?signature=very-secret")
    assert items_in_steps(source, 150) == ROWS
    assert [part.name for part in source.parts()] == [name]
    assert "secret" not in source.locate(0, 0)
    is_split = max(len(items(source, *span)) for span in ranges(source, 100)) < len(ROWS)
    assert is_split == (manner in ("ranges", "short") and not name.endswith(".gz"))


def test_an_index_on_the_web_leads_to_its_files(web, monkeypatch):
    for path in [*(DATA / "mds/plain").iterdir(), *(DATA / "megatron").iterdir()]:
        monkeypatch.setitem(CONTENT, path.name, path.read_bytes())
    for manner in ("ranges", "whole"):
        assert items_in_steps(plan(f"{web.url}/{manner}/index.json", format="mds"), 200) == read(DATA / "mds/plain")
    assert len(items_in_steps(plan(f"{web.url}/ranges/web_text_document.bin"), 30)) == 5
    with pytest.raises(snapshot.InputError, match="does not send parts"):
        read(f"{web.url}/whole/web_text_document.bin")


@pytest.mark.parametrize("manner", ["short", "html"])
def test_a_snapshot_on_such_a_server(web, tmp_path, monkeypatch, manner):
    snapshot.save(ROWS, tmp_path / "rows")
    monkeypatch.setitem(CONTENT, "rows", b"<!DOCTYPE html>")
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        monkeypatch.setitem(CONTENT, str(path.relative_to(tmp_path)), path.read_bytes())
    assert list(snapshot.load(f"{web.url}/{manner}/rows")) == read(f"{web.url}/html/rows") == ROWS


def test_a_web_page_is_no_input(web, monkeypatch):
    monkeypatch.setitem(CONTENT, "b.csv", b"\n<!DOCTYPE html>\n<p>Sign in")
    with pytest.raises(snapshot.InputError, match="is a web page"):
        plan(f"{web.url}/html/b.csv")


def test_web_errors(web, steady_clock):
    with pytest.raises(snapshot.InputError, match="No input file matches"):
        plan(f"{web.url}/ranges/b.jsonl")
    with pytest.raises(snapshot.StorageError, match="403") as raised:
        plan(f"{web.url}/forbidden/a.jsonl?signature=very-secret")
    assert "secret" not in str(raised.value)
    source = plan(f"{web.url}/ranges/a.jsonl")
    web.faults += [503] * 9
    assert items(source) == ROWS
    web.faults += [503] * 10
    with pytest.raises(snapshot.StorageError, match="503"):
        items(source)


def test_memory_folders_and_globs():
    top = f"memory://{uuid.uuid4().hex}"
    for name in ["b.jsonl", "a/c.jsonl", "_logs/d.jsonl", ".e.jsonl"]:
        fsspec.filesystem("memory").pipe_file(f"{top}/{name}", json_lines([name]).encode())
    assert read(top) == read(f"{top}/[ab]*") == ["a/c.jsonl", "b.jsonl"]
    assert not plan(top).movable
    for mode in ("create", "overwrite"):
        assert snapshot.save(top, f"{top}/out", mode=mode).rows == 2
    assert read(f"{top}/out") == read(f"{top}/o*") == ["a/c.jsonl", "b.jsonl"]


def test_files_inside_a_zip(tmp_path):
    for name, content in [("a", CONTENT["a.csv"]), ("b", "n;id\n1;2\n")]:
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("data/a.csv", content)
    assert list(saved(tmp_path, f"zip://**/*.csv::{tmp_path}/a.zip")) == ROWS
    assert read(*(f"zip://data/a.csv::{tmp_path}/{name}.zip" for name in "ab")) == [*ROWS, {"n": 1, "id": 2}]


def test_the_splits_of_a_zip_share_their_classes(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("train/cat/1.png", "train/dog/2.png", "val/dog/3.png"):
            archive.writestr(name, "x")
    assert [row["label"] for row in read(f"zip://val::{tmp_path}/a.zip", labels="folder")] == [1]


def test_s3_inputs_use_the_options_of_the_save(monkeypatch):
    moto = pytest.importorskip("moto.server")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": "http://{}:{}".format(*server.get_host_and_port()),
        }
        s3 = fsspec.filesystem("s3", **options)
        s3.mkdir("inputs")
        for name in ("in/1.parquet", "in/2.parquet", "in/out/3.parquet"):
            s3.pipe_file(f"inputs/{name}", CONTENT["a.parquet"])
        source = plan_files(snapshot.files("s3://inputs/in"), "s3://inputs/in/out", options)
        assert items_in_steps(source, 700) == ROWS * 2
        assert source.parts() == plan("s3://inputs/in/*.parquet", storage_options=options).parts()
    finally:
        server.stop()
