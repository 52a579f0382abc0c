"""A venv for each peer, since their pins conflict. pip's own settings say where packages come from."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile

DEFAULT_FOLDER = pathlib.Path(tempfile.gettempdir(), "snapshot-benchmark-venvs")


def python_for(tool, folder):
    """The interpreter that has the tool. Its venv is built unless one with the same pins is there."""
    if not tool.installs:
        return sys.executable
    home = folder / tool.distribution
    python, receipt = home / "bin" / "python", home / "installed.json"
    wanted = json.dumps([sys.version, tool.installs])
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Installing {tool.label} in {home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        for arguments in tool.installs:
            pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments.split()]
            subprocess.run(pip, check=True, stdout=sys.stderr)
        receipt.write_text(wanted)
        os.sync()  # or the next measurement would wait for the disk
    return python
