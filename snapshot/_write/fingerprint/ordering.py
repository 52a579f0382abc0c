"""Whether the order of a dict's keys counts.

It decides what a loop gives, but a dict that was made from a set, or a tokenizer's vocabulary, has another order in
each process.
"""

import collections
import enum
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from snapshot._write.fingerprint.bytecode import Reading

_MOST_RULES = 1000


class Order(enum.Enum):
    """What the code does with a value."""

    UNKNOWN = enum.auto()  # it is a library's
    LOOKED_UP = enum.auto()
    PASSED_ON = enum.auto()
    LOOPED_OVER = enum.auto()

    @staticmethod
    def of(name: str, reading: Reading) -> "Order":
        if name in reading.iterated:
            return Order.LOOPED_OVER
        return Order.PASSED_ON if name in reading.passed_on else Order.LOOKED_UP

    def within(self) -> "Order":
        return Order.PASSED_ON if self is Order.LOOKED_UP else self

    def counts_in(self, table: Mapping[Any, Any]) -> bool:
        if self is Order.LOOPED_OVER or isinstance(table, collections.OrderedDict):
            return True
        return self is Order.PASSED_ON and _may_be_rules(table)


def _may_be_rules(table: Mapping[Any, Any]) -> bool:
    """Such as replacements or steps, and unlike ids, counts and weights."""
    return len(table) <= _MOST_RULES and not _are_numbers(table) and not _are_numbers(table.values())


def _are_numbers(values: Iterable[Any]) -> bool:
    return all(isinstance(value, numbers.Number | None) for value in values)
