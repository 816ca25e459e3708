"""Random numbers from a tabulated distribution."""

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.jit import kernel


@kernel
def invert(edges: Floats, shares: Floats, starts: Ints, values: Floats) -> None:
    """Turn uniform values into draws from cells with these cumulative `shares`.

    Cell starts[k] holds the share k/len(starts), so that a search takes a step or two.
    """
    for i in range(values.size):
        share = values[i]
        cell = starts[int(share * starts.size)]
        while shares[cell + 1] <= share:
            cell += 1
        within = (share - shares[cell]) / (shares[cell + 1] - shares[cell])
        values[i] = edges[cell] + within * (edges[cell + 1] - edges[cell])
