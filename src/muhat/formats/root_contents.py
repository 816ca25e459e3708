"""A histogram from a ROOT file in the form that models take, with its axes and labels."""

import numpy as np

from muhat.formats.root_histograms import Histogram
from muhat.model.building.axes import Contents, root_axis


def contents_of(histogram: Histogram) -> Contents:
    labels = histogram.labels or [()] * len(histogram.axes)
    axes = tuple(map(root_axis, histogram.axes, labels))
    shape = [axis.size for axis in axes]
    errors = np.sqrt(histogram.variances)
    return Contents(histogram.values.reshape(shape), errors.reshape(shape), axes)
