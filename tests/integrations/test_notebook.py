import base64
import io
import sys
from html.parser import HTMLParser

import nbformat
import numpy as np
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient
from PIL import Image

import snapshot
from snapshot._integrations.look import preview, sample
from tests.support.loading import count_reads

MARKUP = '<script>alert("x")</script>'


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.text, self.tags, self.images = "", set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images.append(Image.open(io.BytesIO(base64.b64decode(dict(attributes)["src"].partition(",")[2]))))

    def handle_data(self, data):
        self.text += data if self.lasttag != "style" else ""


def page_of(rows, path):
    snapshot.save(rows, path)
    return Page(snapshot.load(path)._repr_html_())


def file_of(image, format_):
    file = io.BytesIO()
    image.save(file, format_)
    return file.getvalue()


def test_schema_size_and_first_rows(path):
    page = page_of([{"word": f"word{n}", "array": np.full((2, 9), n, np.uint16)} for n in range(1200)], path)
    for words in ("1,200 rows", "2 columns", "kB", "uint16 array of shape (2, 9)", "word9", "1,190 more rows"):
        assert words in page.text
    assert "word10" not in page.text
    picked = Page(snapshot.load(path, columns=["word"]).take([700])._repr_html_()).text
    assert ("1 row" in picked, "word700" in picked, "array" in picked) == (True, True, False)
    twenty = Page(snapshot.load(path).head(20)._repr_html_()).text
    assert ("word19" in twenty, "more row" in twenty) == (True, False)


def test_rows_too_large_to_show_are_not_read(path, monkeypatch):
    for module in (preview, sample):
        monkeypatch.setattr(module, "LARGEST_BLOCK", 1 << 20)
    chance = np.random.default_rng(0)
    snapshot.save(({"name": f"clip{n}", "video": chance.bytes(3 << 20)} for n in range(5)), path, chunk_bytes="3MiB")
    dataset = snapshot.load(path)
    reads = count_reads(dataset)
    text = Page(dataset._repr_html_()).text
    assert ("clip4" in text, text.count("its row has 3.1 MB")) == (True, 5)
    assert reads["bytes"] < 100_000


def test_a_description_and_a_mixture_are_drawn(tmp_path):
    snapshot.save([{"label": n % 2} for n in range(8)], tmp_path / "a", metadata={"classes": ["cat", MARKUP]})
    dataset = snapshot.load(tmp_path / "a")
    page = Page(dataset.describe()._repr_html_())
    assert (f"{MARKUP}50%" in page.text, "script" in page.tags) == (True, False)
    page = Page(snapshot.mix({"pets": dataset, MARKUP: dataset[:3]}, {"pets": 3, MARKUP: 1})._repr_html_())
    assert ("75%" in page.text, "cat 0" in page.text, "script" in page.tags) == (True, True, False)


@pytest.mark.parametrize(("rows", "words"), [([], "0 rows"), ([7], "value"), ([(1, None)], "None"), ([{}], "1 row")])
def test_every_shape_of_row(path, rows, words):
    assert words in page_of(rows, path).text


def test_all_text_is_escaped(tmp_path):
    row = {MARKUP: MARKUP, "nested": {MARKUP: [MARKUP]}, "bytes": b"<script>", "svg": b"<svg onload='x'/>"}
    page = page_of([row], tmp_path / "<script>")
    assert page.text.count(MARKUP) == 5
    assert page.tags.isdisjoint({"script", "svg", "img"})


def test_long_and_wide_rows_are_cut(path):
    long = {"text": "x" * 10**6, "list": [list(range(300))] * 300, "bytes": bytes(10**6), "array": np.ones(10**5)}
    page = page_of([long | {f"c{n}": n for n in range(100)}], path)
    assert len(" ".join(page.text.split())) < 3500
    assert "74 more columns" in page.text


def test_thumbnails(path):
    red = Image.new("RGB", (400, 200), "red")
    deep = Image.fromarray(np.array([[1000, 3000]], np.uint16))
    row = {"pil": red, "png": file_of(red, "PNG"), "inner": {"bytes": file_of(red, "BMP")}, "list": [red], "deep": deep}
    page = page_of([row | {"cut off": file_of(red, "JPEG")[:200]}], path)
    *reds, grey = page.images
    assert [(image.size, image.getpixel((0, 0))) for image in reds] == [((224, 112), (255, 0, 0, 255))] * 4
    assert [grey.getpixel((x, 0))[0] for x in (0, 1)] == [0, 255]
    assert "200 B" in page.text


def test_images_show_as_bytes_without_pillow(path, monkeypatch):
    snapshot.save([{"image": Image.new("L", (2, 2))}], path)
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "PNG" in Page(snapshot.load(path)._repr_html_()).text


def test_a_running_save_shows_what_it_has_without_waiting(path):
    with snapshot.Writer(path) as writer:
        dataset = snapshot.load(path, wait=True)
        assert "0 rows so far" in Page(dataset._repr_html_()).text
        writer.write({"word": "early"})
        writer.flush()
        text = Page(dataset._repr_html_()).text
        assert ("1 row so far" in text, "early" in text) == (True, True)
    assert "so far" not in dataset._repr_html_()


def test_damage_is_shown_in_place_of_the_rows(path):
    snapshot.save(range(9), path)
    chunk = min(path.glob("streams/*/*"))
    chunk.unlink()
    assert chunk.name in Page(snapshot.load(path)._repr_html_()).text


def test_a_failed_job_shows_its_error_escaped(path):
    job = snapshot.distributed_save([MARKUP], path, map=int)
    with pytest.raises(snapshot.SaveFailedError):
        job.wait()
    page = Page(job._repr_html_())
    assert ("failed" in page.text, MARKUP in page.text, "script" in page.tags) == (True, True, False)


CELLS = [
    """
import os, time, snapshot
from PIL import Image

def draw(n):
    while not os.path.exists("go"):
        time.sleep(0.01)
    return {"n": n, "image": Image.new("RGB", (8, 8), (n, 0, 0))}

job = snapshot.distributed_save(range(20), "pictures", map=draw)
job""",
    "open('go', 'w').close()\njob.wait(60)\njob",
    "snapshot.load('pictures')",
]


def test_in_a_real_kernel(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    kernel = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    resources = {"metadata": {"path": str(tmp_path)}}
    client = NotebookClient(notebook, km=kernel, timeout=90, iopub_timeout=60, resources=resources)
    try:
        client.execute(cleanup_kc=True)
    finally:
        (tmp_path / "go").touch()
    running, finished, dataset = (Page(cell.outputs[-1].data["text/html"]) for cell in notebook.cells)
    assert ("writing" in running.text, "progress" in running.tags) == (True, True)
    assert "100% finished: 20 rows" in finished.text
    assert any("20 rows" in output.get("text", "") for output in notebook.cells[1].outputs)  # the progress bar
    assert [image.getpixel((0, 0))[0] for image in dataset.images] == list(range(20))
