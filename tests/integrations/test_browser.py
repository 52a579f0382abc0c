"""The page in a real browser, which gets only local files."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from snapshot_cli.main import main

import snapshot
from tests.support.media import image_file, sound_file

HOSTILE = "\"'></title></style></td></table><script>window.ran=1</script><img src=x onerror=window.ran=1>{{7*7}}$x$"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need chromium on PATH. tests/run installs it where it can."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def opened(browser, file, scheme="light"):
    page = browser.new_page(color_scheme=scheme, offline=True)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(file.as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [file.as_uri()]
    return page


def test_hostile_text_stays_text(browser, tmp_path):
    path = tmp_path / "<img src=x onerror=window.ran=1>"
    chat = [{"role": HOSTILE, "content": HOSTILE, HOSTILE: HOSTILE}]
    svg = b"<svg xmlns='http://www.w3.org/2000/svg' onload='window.ran=1'/>"
    row = {HOSTILE: HOSTILE, "label": 0, "chat": chat, "file": {"bytes": svg, "path": HOSTILE}, "inner": {HOSTILE: [1]}}
    snapshot.save([row] * 3, path, metadata={"classes": [HOSTILE]})
    assert main(["info", str(path), "--html", str(tmp_path / "page.html")]) == 0
    dataset = snapshot.load(path)
    # A notebook has no content security policy to fall back on.
    shown = (dataset, dataset.describe(), snapshot.mix({HOSTILE: dataset}))
    (tmp_path / "notebook.html").write_text("".join(each._repr_html_() for each in shown), "utf-8-sig")
    for name in ("page.html", "notebook.html"):
        page = opened(browser, tmp_path / name)
        assert page.evaluate("window.ran") is None
        assert page.locator("script, img, svg, [onerror]").count() == 0
        for place in ("th .sn-name", ".sn-text", ".sn-said", ".sn-class"):
            assert page.locator(place).first.text_content() == HOSTILE


def test_images_are_drawn_sounds_load_and_chats_are_turns_in_light_and_dark(browser, tmp_path):
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": [{"type": "text", "text": "Hi"}]}]
    decoded = {"array": np.zeros(16_000, "f4"), "sampling_rate": 8000}
    snapshot.save(
        [{"image": image_file(40, 30), "wav": sound_file(), "decoded": decoded, "chat": chat}], tmp_path / "a"
    )
    assert main(["info", str(tmp_path / "a"), "--html", str(tmp_path / "page.html")]) == 0
    for scheme, is_light in (("light", True), ("dark", False)):
        page = opened(browser, tmp_path / "page.html", scheme)
        assert page.evaluate("document.querySelector('img').naturalWidth") == 40
        while (seconds := page.locator("audio").evaluate_all("all => all.map(a => a.duration || 0)")).count(0):
            assert page.locator("audio").evaluate_all("all => all.every(a => !a.error)")
        assert seconds == [0.5, 2]
        assert page.locator(".sn-turn").all_inner_texts() == ["user\nHello", "assistant\nHi"]
        style = "getComputedStyle(document.documentElement)"
        paper, ink = page.evaluate(f"[{style}.backgroundColor, {style}.color].map(c => +c.match(/\\d+/)[0])")
        assert (paper > 200, ink < 50) == (is_light, is_light)
