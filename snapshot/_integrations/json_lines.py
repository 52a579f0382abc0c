"""Rows as JSON Lines, for the command and for exports."""

from typing import Any

from snapshot._format.json_values import has_non_finite, json_lines
from snapshot._notices import show_warning


class JsonLines:
    def __init__(self) -> None:
        self._has_warned = False

    def encode(self, items: list[Any]) -> bytes:
        data = json_lines(items)
        if not self._has_warned and b"null" in data and has_non_finite(items):
            self._has_warned = True
            show_warning("JSON has no NaN or infinity, so they are written as null. Arrow and Parquet keep them.")
        return data
