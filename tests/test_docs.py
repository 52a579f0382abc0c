"""Each page's examples run, in order, in an empty folder."""

import os
import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Those that are run on ranks are run by tests/integrations/frameworks/test_recipes.py.
EXAMPLE = re.compile(r"(<!-- (?:not run|run on ranks) -->\n)?```(python|sh)\n(.*?)```", re.DOTALL)
INSTALL = "python3 -m venv .venv && .venv/bin/pip install -q . && "


def examples(page):
    return [(language, code) for skipped, language, code in EXAMPLE.findall(page.read_text()) if not skipped]


def as_python(language, code):
    if language == "python":
        return code
    # The tests run in such a venv already.
    code = code.replace(INSTALL, "").replace(".venv/bin/", "").replace("/tmp/", "")
    return f"__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', {code!r}], check=True)\n"


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(as_python(*example) for example in examples(page)))
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / file if file else page).read_text(errors="replace")  # it may be a picture
        headings = [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings, f"{file}#{anchor}"
