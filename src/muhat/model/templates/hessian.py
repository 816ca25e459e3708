"""The tables and scratch with which the kernel assembles the templates' exact Hessian."""

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.hessian import Hessian
from muhat.kernels.backend.simd import aligned, padded
from muhat.kernels.likelihood import State
from muhat.kernels.linear import ROWS_IN_CACHE
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.templates.hessian import HessianTables, assemble
from muhat.kernels.templates.state import Templates
from muhat.model.templates.layout import Layout


class HessianAssembler:
    """For one thread."""

    def __init__(self, layout: Layout) -> None:
        grid, shared, blocks = layout.grid, len(layout.shared), len(layout.blocks)
        self._layout = layout
        locals_from = np.searchsorted(layout.local_bin, np.arange(layout.bins + 1))
        self._groups = locals_from[np.diff(locals_from, prepend=-1) > 0]
        self._widest = int(np.diff(locals_from).max())
        cells = np.arange(grid.base.size + 1)
        block = np.searchsorted(grid.blocks[:, 0], cells, "right") - 1
        logarithmic = np.append(grid.warped[:, 1], 0)[grid.cell_warp] > 0
        width = padded(shared)
        heights = [len(grid.column), blocks, blocks, len(grid.warped), logarithmic.sum(), width]
        scratch = aligned(int(sum(heights)), width)
        half, scaling, shifting, shrinking, log_slopes, outer, _ = np.split(
            scratch, np.cumsum(heights)
        )
        self._work = HessianTables(
            np.where(grid.column >= 0, grid.column, shared - 1 - grid.column),
            block,
            np.searchsorted(grid.links[:, 0], cells),
            locals_from,
            np.where(logarithmic, np.cumsum(logarithmic) - 1, -1),
            scratch, half, scaling, shifting, shrinking, log_slopes, outer,
            aligned(2, ROWS_IN_CACHE, width),
            np.zeros(1, dtype=np.int64),
            aligned(width),
        )  # fmt: skip

    def at(
        self, state: State, templates: Templates, metric: Metric, x: Floats, data: Floats
    ) -> Hessian:
        shared, local = self._layout.shared, self._layout.local
        matrix, within = np.empty((len(x), len(shared))), np.zeros((len(local), self._widest))
        assemble(state, templates, metric, self._work, data, x, matrix, within)
        among, to_shared = matrix[: len(shared)], matrix[len(shared) :]
        return Hessian(shared, among, local, self._groups, within, to_shared)
