"""The versions of installed libraries."""

import glob
import os
import re
import sys
from collections.abc import Iterable

from snapshot._write.fingerprint.dependencies import content_at
from snapshot._write.fingerprint.modules import OUR_PACKAGES, location_of, top_level_names
from snapshot._write.fingerprint.walker import hash_of

_REQUIREMENT = re.compile(r"^Requires-Dist: *([\w.-]+)(?!.*\bextra\b)", re.MULTILINE)


class Libraries:
    """From the names of their `.dist-info` folders: `importlib.metadata` takes longer than a whole cache hit."""

    def __init__(self) -> None:
        folders = [glob.glob(os.path.join(glob.escape(entry), "*.dist-info")) for entry in reversed(sys.path)]
        self._folders = {_normal(os.path.basename(path).partition("-")[0]): path for paths in folders for path in paths}

    def behind(self, packages: Iterable[str]) -> list[str]:
        """The distributions that hold these top-level packages, and all that they require."""
        waiting, found = [name for package in packages for name in self.holding(package)], set()
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                required = map(_normal, _REQUIREMENT.findall(self._text(name, "METADATA")))
                waiting += [each for each in required if each in self._folders]
        return sorted(found)

    def holding(self, package: str) -> list[str]:
        if package in sys.stdlib_module_names or package in OUR_PACKAGES:
            return []
        if _normal(package) in self._folders:
            return [_normal(package)]
        entry = os.path.basename(location_of(package) or package)
        records = {name: os.path.join(folder, "RECORD") for name, folder in self._folders.items()}
        return [name for name, path in records.items() if os.path.isfile(path) and entry in top_level_names(path)] or [
            package
        ]

    def version(self, name: str) -> str:
        if name not in self._folders:  # it was copied there
            return hash_of((location := location_of(name)) and content_at(location))
        # What was built from a folder or a repository may change under one version.
        files = self._text(name, "RECORD").splitlines() if self._text(name, "direct_url.json") else []
        return hash_of(os.path.basename(self._folders[name]), [line for line in files if ".py," in line])

    def _text(self, name: str, file: str) -> str:
        if name not in self._folders or not os.path.isfile(path := os.path.join(self._folders[name], file)):
            return ""
        with open(path, errors="replace") as text:
            return text.read()


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
