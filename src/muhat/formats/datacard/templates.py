"""Finding the histograms that a datacard's `shapes` lines point at."""

import os
from pathlib import Path

import numpy as np

from muhat.core.errors import InputError, located
from muhat.formats.datacard.card import Card, ShapeSource
from muhat.formats.root_files import Histogram, RootFiles


def integral(histogram: Histogram, scale: float = 1.0) -> float:
    """ROOT's Integral(), which covers only the range of a zoomed axis, times `scale`."""
    if histogram.zoomed_total is not None:
        return histogram.zoomed_total * scale
    return float((histogram.values * scale).sum())


class CardTemplates:
    def __init__(self, card: Card, files: RootFiles, folder: Path, mass: float | None) -> None:
        self._card = card
        self._sources = card.shapes
        self._files = files
        self._mass = mass
        self._folder = folder
        self._paths: dict[str, Path] = {}
        self._first: dict[str, tuple[str, Histogram]] = {}  # of each channel
        self._remarks: set[tuple[str, str]] = set()

    @property
    def most_bins(self) -> int:
        return max((histogram.values.size for _, histogram in self._first.values()), default=0)

    def nominal(self, channel: str, process: str) -> Histogram | None:
        """None where events are only counted."""
        source = self._source(channel, process)
        if source is None or source.file is None:
            return None
        with located(source.line):
            return self._read(
                source, channel, *self._address(source, source.nominal, channel, process)
            )

    def has_variation(self, channel: str, process: str, name: str) -> bool:
        source = self._source(channel, process)
        if source is None or source.systematic is None:
            return False
        with located(source.line):
            address = self._address(source, source.systematic, channel, process, name)
            return self._files.has(*address)

    def variation(self, channel: str, process: str, name: str) -> Histogram:
        source = self._source(channel, process)
        assert source
        if source.systematic is None:
            raise InputError(f"The shapes of {source.line} have no pattern for systematics.")
        address = self._address(source, source.systematic, channel, process, name)
        return self._read(source, channel, *address)

    def _read(self, source: ShapeSource, channel: str, path: Path, name: str) -> Histogram:
        histogram = self._files.histogram(path, name)
        first_name, first = self._first.setdefault(channel, (name, histogram))

        def warn_once(topic: str, remark: str) -> None:
            if (channel, topic) not in self._remarks:
                self._remarks.add((channel, topic))
                self._card.warn(source.line, f"as in Combine, in channel {channel!r}, {remark}")

        if not _same_axes(histogram, first):
            warn_once(
                "axes",
                f"bins are matched by position, although {name!r} and {first_name!r} differ in "
                "their edges or labels.",
            )
        if histogram.zoomed_total not in (None, histogram.values.sum()):
            warn_once(
                "zoom",
                f"the integral of {name!r} is {histogram.zoomed_total:g}, not "
                f"{histogram.values.sum():g}, because it was saved with a range on its axis.",
            )
        return histogram

    def _locate(self, source: ShapeSource, name: str) -> Path:
        if name not in self._paths:
            found = list(filter(os.path.isfile, (Path(name), beside := self._folder / name)))
            self._paths[name] = found[0] if found else beside
            if found and not found[0].samefile(found[-1]):
                self._card.warn(
                    source.line,
                    f"as in Combine, {name!r} is read from the working folder, although there is "
                    "another beside the card.",
                )
        return self._paths[name]

    def _source(self, channel: str, process: str) -> ShapeSource | None:
        for key in ((channel, process), (channel, "*"), ("*", process), ("*", "*")):
            if key in self._sources:
                return self._sources[key]
        if self._sources:
            raise InputError(
                f"No 'shapes' line covers {process!r}. "
                f"To count events in this channel, add 'shapes * {channel} FAKE'."
            )
        return None

    def _address(
        self, source: ShapeSource, pattern: str, channel: str, process: str, systematic: str = ""
    ) -> tuple[Path, str]:
        def filled(text: str) -> str:
            text = text.replace("$PROCESS", process).replace("$CHANNEL", channel)
            text = text.replace("$SYSTEMATIC", systematic)
            return text.replace("$MASS", self._mass_text()) if "$MASS" in text else text

        if ":" in pattern:
            raise InputError(
                f"Shapes from a RooWorkspace, a tree or a table ({pattern}) are not supported. "
                "Use histograms."
            )
        return self._locate(source, filled(source.file or "")), filled(pattern)

    def _mass_text(self) -> str:
        if self._mass is None:
            raise InputError("It uses $MASS, so it needs a mass (--mass).")
        return str(float(self._mass)).removesuffix(".0")


def _same_axes(one: Histogram, other: Histogram) -> bool:
    """Edges may have passed through single precision. A histogram without labels fits any."""
    if one.labels and other.labels and one.labels != other.labels:
        return False
    return len(one.axes) == len(other.axes) and all(
        a.size == b.size
        and (a.tobytes() == b.tobytes() or np.allclose(a, b, 1e-6, 1e-6 * (a[1] - a[0])))
        for a, b in zip(one.axes, other.axes, strict=True)
    )
