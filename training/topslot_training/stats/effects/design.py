"""A regression's design matrix, kept as blocks that are never multiplied out. Everything is float32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np
from scipy import sparse

from topslot.types import Floats, Ints
from topslot_training.runtime.threads import on_cores, threads_for

_ROWS_A_THREAD = 20_000  # on fewer, handing work to a thread costs more than it saves


class Block(Protocol):
    """Some columns of the design."""

    @property
    def size(self) -> int: ...

    def rows(self, start: int, stop: int) -> Block: ...

    def times(self, weights: Floats) -> Floats:
        """[column] to [row]"""

    def back(self, by_row: Floats) -> Floats:
        """The transpose: [row] to [column]."""

    def squared(self) -> Block:
        """The block with every entry squared."""


@dataclass(frozen=True)
class Sparse:
    """Columns that each row has few of. With a `basis` [knot, knot], they come in groups that it mixes first."""

    matrix: sparse.csr_array
    basis: Floats | None = None

    @classmethod
    def of(cls, columns: Ints, sizes: Ints, values: Floats, size: int, basis: Floats | None = None) -> Sparse:
        """Row r has the next sizes[r] of the `columns`, with their `values`."""
        starts = np.append(0, sizes.cumsum()).astype(np.int32)
        entries = values.astype(np.float32, copy=False), columns.astype(np.int32, copy=False), starts
        return cls(sparse.csr_array(entries, (len(sizes), size)), basis)

    @property
    def size(self) -> int:
        return int(self.matrix.shape[1])

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return _view(
            sparse.csc_array, self.matrix.shape[::-1], self.matrix.data, self.matrix.indices, self.matrix.indptr
        )

    def rows(self, start: int, stop: int) -> Sparse:
        starts = self.matrix.indptr[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        parts = self.matrix.data[entries], self.matrix.indices[entries], starts - starts[0]
        return Sparse(_view(sparse.csr_array, (stop - start, self.size), *parts), self.basis)

    def cells(self, weights: Floats) -> Floats:
        return weights if self.basis is None else (weights.reshape(-1, len(self.basis)) @ self.basis.T).ravel()

    def times(self, weights: Floats) -> Floats:
        logits: Floats = self.matrix @ self.cells(weights)
        return logits

    def back(self, by_row: Floats) -> Floats:
        sums: Floats = self._transposed @ by_row
        return sums if self.basis is None else (sums.reshape(-1, len(self.basis)) @ self.basis).ravel()

    def squared(self) -> Sparse:
        entries = self.matrix.data**2, self.matrix.indices, self.matrix.indptr
        return Sparse(
            _view(sparse.csr_array, self.matrix.shape, *entries), None if self.basis is None else self.basis**2
        )


def _view[Matrix: (sparse.csr_array, sparse.csc_array)](
    kind: type[Matrix], shape: tuple[int, ...], data: Floats, indices: Ints, starts: Ints
) -> Matrix:
    """SciPy's constructors would copy any array that is a small part of a larger one."""
    matrix = kind(shape, dtype=np.float32)
    matrix.data, matrix.indices, matrix.indptr = data, indices, starts
    return matrix


@dataclass(frozen=True)
class Dense:
    """Plain columns, as [column, row]."""

    columns: Floats

    @property
    def size(self) -> int:
        return len(self.columns)

    def rows(self, start: int, stop: int) -> Dense:
        return Dense(self.columns[:, start:stop])

    def times(self, weights: Floats) -> Floats:
        return np.asarray(weights @ self.columns)

    def back(self, by_row: Floats) -> Floats:
        return np.asarray(self.columns @ by_row)

    def squared(self) -> Dense:
        return Dense(self.columns**2)


@dataclass(frozen=True)
class Products:
    """Every product of a column of `left` and one of `right`. Both are [column, row]."""

    left: Floats
    right: Floats

    @property
    def size(self) -> int:
        return len(self.left) * len(self.right)

    def rows(self, start: int, stop: int) -> Products:
        return Products(self.left[:, start:stop], self.right[:, start:stop])

    def times(self, weights: Floats) -> Floats:
        logits: Floats = np.einsum("ij,ij->j", weights.reshape(len(self.left), -1) @ self.right, self.left)
        return logits

    def back(self, by_row: Floats) -> Floats:
        return np.ravel((self.left * by_row) @ self.right.T)

    def squared(self) -> Products:
        return Products(self.left**2, self.right**2)


class Design:
    """Blocks side by side. A large design is worked on in stretches of rows, one to a core.

    Several ranks may each have their own rows of the same columns. `all_reduce` then adds up their sums over rows.
    """

    def __init__(self, blocks: Sequence[Block], rows: int, all_reduce: Callable[[Floats], Floats] = np.asarray) -> None:
        self.blocks, self.row_count, self.all_reduce = blocks, rows, all_reduce
        self.columns = [slice(*ends) for ends in pairwise([0, *accumulate(block.size for block in blocks)])]
        self.size = self.columns[-1].stop

    def rows(self, start: int, stop: int) -> Design:
        return Design([block.rows(start, stop) for block in self.blocks], stop - start, self.all_reduce)

    def times(self, weights: Floats) -> Floats:
        return np.concatenate(self._each(lambda part, _: part._times(weights)))

    def back(self, by_row: Floats) -> Floats:
        return self._sum(lambda part, rows: part._back(by_row[rows]))

    def diagonal(self, information: Floats) -> Floats:
        """Of the matrix X' diag(information) X."""
        return self._sum(lambda part, rows: np.concatenate([b.squared().back(information[rows]) for b in part.blocks]))

    def curvature(self, information: Floats, direction: Floats) -> Floats:
        """That matrix times a direction."""
        return self._sum(lambda part, rows: part._back(information[rows] * part._times(direction)))

    def _times(self, weights: Floats) -> Floats:
        logits = np.zeros(self.row_count, np.float32)
        for block, columns in zip(self.blocks, self.columns, strict=True):
            logits += block.times(weights[columns])
        return logits

    def _back(self, by_row: Floats) -> Floats:
        return np.concatenate([block.back(by_row) for block in self.blocks])

    @cached_property
    def _stretches(self) -> list[tuple[Design, slice]]:
        edges = np.linspace(0, self.row_count, threads_for(self.row_count, _ROWS_A_THREAD) + 1).astype(int).tolist()
        if len(edges) == 2:
            return [(Design(self.blocks, self.row_count), slice(None))]
        return [(self.rows(start, stop), slice(start, stop)) for start, stop in pairwise(edges)]

    def _each[Result](self, work: Callable[[Design, slice], Result]) -> list[Result]:
        return on_cores(lambda stretch: work(*stretch), self._stretches, len(self._stretches))

    def _sum(self, work: Callable[[Design, slice], Floats]) -> Floats:
        total, *others = self._each(work)
        for other in others:
            total += other
        return self.all_reduce(total)
