"""Writing datacards and ROOT histograms for tests."""

import hist
import numpy as np
import uproot


def weighted(values, variances):
    axes = [hist.axis.Regular(size, 0, 10 * size) for size in np.shape(values)]
    histogram = hist.Hist(*axes, storage=hist.storage.Weight())
    histogram.view().value = values
    histogram.view().variance = variances
    return histogram


def write_histograms(path, histograms):
    """Each is a histogram, its values, or its values and errors, in 1 to 3 dimensions."""
    with path.open("w+b") as handle, uproot.recreate(handle) as file:
        for name, content in histograms.items():
            values, errors = content if isinstance(content, tuple) else (content, 0.0)
            ready = hasattr(content, "axes")
            file[name] = content if ready else weighted(values, np.square(errors))


def card_text(observations, columns, rows=(), shapes=()):
    """`columns` are (channel, process, rate). A process whose name starts with 'sig' is signal."""

    def line(*words):
        return " ".join(map(str, words))

    channels, processes, rates = zip(*columns, strict=True)
    numbers = [0 if process.startswith("sig") else 1 for process in processes]
    return "\n".join(
        [
            "imax *\njmax *\nkmax *",
            *(f"shapes {source}" for source in shapes),
            line("bin", *observations),
            line("observation", *observations.values()),
            line("bin", *channels),
            line("process", *processes),
            line("process", *numbers),
            line("rate", *rates),
            *rows,
        ]
    )
