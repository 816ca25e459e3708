"""A Hessian in which most parameters couple only to a few neighbours and to the shared ones."""

from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints


class Hessian(NamedTuple):
    """The local parameters come in groups, and no two groups couple."""

    shared: Ints
    among_shared: Floats
    local: Ints = np.zeros(0, dtype=np.int64)
    groups: Ints = np.zeros(1, dtype=np.int64)  # group g is local[groups[g]:groups[g + 1]]
    within: Floats = np.zeros((0, 0))  # (local parameter, member of its group)
    to_shared: Floats = np.zeros((0, 0))  # (local parameter, shared parameter)

    @property
    def size(self) -> int:
        return len(self.shared) + len(self.local)

    def grouped(self, entries: Floats) -> tuple[Ints, Ints, Floats]:
        """The rows, columns and values of a matrix that is stored like `within`."""
        if entries.shape[1] == 1:
            return self.local, self.local, entries[:, 0]
        sizes = np.diff(self.groups)
        i, member = np.nonzero(np.arange(entries.shape[1]) < np.repeat(sizes, sizes)[:, None])
        partner = np.repeat(self.groups[:-1], sizes)[i] + member
        return self.local[i], self.local[partner], entries[i, member]

    def diagonal(self) -> Floats:
        diagonal = np.empty(self.size)
        diagonal[self.shared] = self.among_shared.diagonal()
        if self.within.shape[1] == 1:
            diagonal[self.local] = self.within[:, 0]
        elif len(self.local):
            rows = np.arange(len(self.local))
            members = rows - self.groups[self.groups.searchsorted(rows, "right") - 1]
            diagonal[self.local] = self.within[rows, members]
        return diagonal

    def dense(self) -> Floats:
        matrix = np.zeros((self.size, self.size))
        matrix[self.shared[:, None], self.shared] = self.among_shared
        if len(self.local):
            rows, columns, values = self.grouped(self.within)
            matrix[rows, columns] = values
            matrix[self.local[:, None], self.shared] = self.to_shared
            matrix[self.shared, self.local[:, None]] = self.to_shared
        return matrix

    def column(self, parameter: int) -> Floats:
        result, is_it = np.zeros(self.size), self.shared == parameter
        if is_it.any():
            place = is_it.argmax()
            result[self.shared] = self.among_shared[place]
            if len(self.local):
                result[self.local] = self.to_shared[:, place]
            return result
        place = (self.local == parameter).argmax()
        group = self.groups.searchsorted(place, "right")
        members = self.local[self.groups[group - 1] : self.groups[group]]
        result[self.shared] = self.to_shared[place]
        result[members] = self.within[place, : len(members)]
        return result
