"""Arrays of several axes whose shapes differ, as `pad` stacks them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snapshot._format.tensors import Array


@dataclass
class Axes:
    """Which axes of a column have varied so far. A batch alone may not show it, and one of a single row never does."""

    first: tuple[int, ...]
    varying: set[int] = field(default_factory=set)

    def note(self, shapes: set[tuple[int, ...]]) -> None:
        new = {axis for shape in shapes for axis, size in enumerate(shape) if size != self.first[axis]}
        self.varying = self.varying | new


@dataclass(frozen=True)
class Ragged:
    """It can be sliced as a list can. None stands for an empty array."""

    arrays: Any  # a list, or an array or a tensor that has them stacked
    dtype: Any
    ndim: int

    def __getitem__(self, rows: slice) -> "Ragged":
        return Ragged(self.arrays[rows], self.dtype, self.ndim)

    def shapes(self) -> set[tuple[int, ...]]:
        if not isinstance(self.arrays, list):
            return {tuple(self.arrays.shape[1:])}
        return {array.shape for array in self.arrays if array is not None}

    def lengths(self, axis: int) -> Array:
        return np.array([0 if array is None else array.shape[axis] for array in self.arrays], np.int64)

    def stacked(self, value: Any, multiple: int, axes: Axes, rounded: set[int]) -> Any:
        """The `rounded` axes become multiples."""
        empty = tuple(0 if axis in (rounded or {0}) else size for axis, size in enumerate(axes.first))
        sizes = map(max, zip(*self.shapes() or [empty], strict=True))
        shape = tuple(-(-size // multiple) * multiple if axis in rounded else size for axis, size in enumerate(sizes))
        if not isinstance(self.arrays, list) and shape == self.arrays.shape[1:]:
            return self.arrays
        rows = np.full((len(self.arrays), *shape), value, self.dtype)
        for row, array in zip(rows, self.arrays, strict=True):
            if array is not None:
                row[tuple(map(slice, array.shape))] = array
        return rows
