"""Random events from a tabulated distribution."""

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.jit import kernel
from muhat.kernels.parametric.state import COUNT, HEADER


@kernel
def fill_samples(
    edges: Floats, shares: Floats, guide: Ints, uniforms: Floats, counts: Ints, rows: Floats
) -> None:
    """Invert the cumulative `shares`. Cell guide[k] holds the share k/len(guide)."""
    used = 0
    for row in range(counts.size):
        rows[row, COUNT] = counts[row]
        for i in range(counts[row]):
            share = uniforms[used + i]
            cell = guide[int(share * guide.size)]
            while shares[cell + 1] <= share:
                cell += 1
            within = (share - shares[cell]) / (shares[cell + 1] - shares[cell])
            rows[row, HEADER + i] = edges[cell] + within * (edges[cell + 1] - edges[cell])
        used += counts[row]
