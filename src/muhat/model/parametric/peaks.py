"""The peaks on a background whose position is an input, and which may fit better elsewhere."""

from muhat.core.parameters import Parameters
from muhat.model.channel import Peak
from muhat.model.parametric.data import ParametricChannel
from muhat.model.parametric.shapes import PEAKS, Shape, sizes_of


def peaks_of(description: ParametricChannel, inputs: Parameters) -> list[Peak]:
    total, labels, found = description.shape, inputs.labels, []
    spans = {axis.name: axis.span for axis in description.axes}
    for component, size in zip(total.given["shapes"], sizes_of(total)[0], strict=True):
        for shape in _peaks_in(component) if len(total.given["shapes"]) > 1 else ():
            smears = _peaks_in(shape.given["resolution"]) if shape.get("resolution") else []
            if shape.given["mean"] in labels and (widest := _widest([shape, *smears], inputs)):
                strength = labels.index(size) if size in labels else -1
                span = spans[shape.given["observable"][0]]
                position = labels.index(shape.given["mean"])
                found.append(Peak(position, strength, widest[0], span, widest[1]))
    return list({peak.position: peak for peak in found[::-1]}.values())[::-1]


def unprobed_positions(description: ParametricChannel, inputs: Parameters) -> set[str]:
    """The means that `peaks_of` has no step for, such as those of peaks with per-event widths."""
    if len(description.shape.given["shapes"]) == 1:
        return set()
    means = {shape.given["mean"] for shape in description.shape.walk() if shape.kind in PEAKS}
    return means - {inputs.labels[peak.position] for peak in peaks_of(description, inputs)}


def _widest(peaks: list[Shape], inputs: Parameters) -> tuple[str, float] | None:
    """A width, and the multiple of it that parts the positions to try."""
    found, starts = [], dict(zip(inputs.labels, inputs.start, strict=True))
    for peak in peaks:
        width, step = (peak.get("sigma"), 1.6) if peak.get("sigma") else (peak.get("width"), 0.5)
        if not isinstance(width, str):
            found.append((width * step, "1", width * step))
        elif width in starts:
            found.append((starts[width] * step, width, step))
    return max(found)[1:] if found else None


def _peaks_in(shape: Shape) -> list[Shape]:
    return (
        [shape]
        if shape.kind in PEAKS and "variable" not in shape.given
        else [peak for part in shape.get("shapes", ()) for peak in _peaks_in(part)]
    )
