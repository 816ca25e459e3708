"""Events and histograms as cells, which are counts in one fixed layout."""

from functools import partial

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.model import Cells
from muhat.kernels.terms.state import HEADER
from muhat.models.terms.samples import RULE, SampleTerm, nodes_and_weights, subdivided, unpacked

_EVEN_PANELS = 16


def sample_cells(term: SampleTerm, points: Floats) -> Cells:
    """Events are counted at quadrature nodes that resolve the density at all the points."""
    nodes = widths = np.empty(0)
    if term.sample.edges is None:
        panels = [subdivided(term.panels(x), 2) for x in points]
        edges = np.unique(np.hstack([*panels, np.linspace(*term.sample.span(), _EVEN_PANELS + 1)]))
        nodes, widths = (each.ravel() for each in nodes_and_weights(edges, RULE))
    size = len(nodes) if term.sample.edges is None else len(term.sample.edges) - 1
    is_count = np.repeat([False, True, False], [HEADER, size, len(nodes)])
    asimov = partial(_expected, term, nodes, widths)

    def draw(points: Floats, generator: np.random.Generator) -> Floats:
        same = (points == points[0]).all()
        rows = np.array([asimov(points[0])] * len(points) if same else list(map(asimov, points)))
        rows[:, is_count] = generator.poisson(rows[:, is_count])
        return rows

    return Cells(is_count, asimov, partial(_counted, nodes), draw)


def _packed(counts: Floats, nodes: Floats) -> Floats:
    return np.concatenate([[len(counts), 1, 0], counts, nodes])


def _expected(term: SampleTerm, nodes: Floats, widths: Floats, x: Floats) -> Floats:
    means = term.density(x, nodes) * widths if len(nodes) else term.bin_integrals(x)
    return _packed(np.maximum(means, 0) * (1.0 if term.extended else term.total), nodes)


def _counted(nodes: Floats, data: Floats) -> Floats:
    events, weights = unpacked(data)
    if len(nodes):
        nearest = np.searchsorted((nodes[1:] + nodes[:-1]) / 2, events)
        return _packed(np.bincount(nearest, weights, len(nodes)).astype(float), nodes)
    assert weights is not None
    return _packed(weights, nodes)
