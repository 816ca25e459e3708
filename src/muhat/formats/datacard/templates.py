"""Finding the histograms, pdfs and data that a datacard's `shapes` lines point at."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from muhat.core.errors import InputError, located
from muhat.formats.datacard.card import Card, Line, ShapeSource
from muhat.formats.roofit import graph
from muhat.formats.roofit.data import Data
from muhat.formats.roofit.graph import Named
from muhat.formats.root_files import Histogram, RootFiles

if TYPE_CHECKING:
    from muhat.formats.datacard.tables import ShapeTable
    from muhat.formats.roofit.workspace import Workspace

DATA = "data_obs"
_OWN_KEYWORDS = ("PROCESS", "CHANNEL", "SYSTEMATIC", "MASS")
_TABLES, _OTHER_TABLES = (".csv", ".parquet"), (".json", ".html", ".pkl", ".xlsx", ".h5")


def integral(histogram: Histogram, scale: float = 1.0) -> float:
    """ROOT's Integral(), which covers only the range of a zoomed axis, times `scale`."""
    if histogram.zoomed_total is not None:
        return histogram.zoomed_total * scale
    return float((histogram.values * scale).sum())


def as_data(histogram: Histogram) -> Data:
    """Combine numbers the bins of a plain histogram along a variable of its own."""
    axes = histogram.axes if histogram.observables else [np.arange(len(histogram.values) + 1.0)]
    names = histogram.observables or ["CMS_th1x"]
    variables = {
        n: graph.Variable(e[0], e[0], e[-1], bins=e) for n, e in zip(names, axes, strict=True)
    }
    return Data(variables, None, histogram.values)


class CardTemplates:
    def __init__(
        self,
        card: Card,
        files: RootFiles,
        folder: Path,
        mass: float | None,
        keywords: Mapping[str, str],
        classes: Mapping[str, str],
    ) -> None:
        if taken := [word for word in keywords if word in _OWN_KEYWORDS or not word]:
            raise InputError(f"${taken[0]} is not a keyword that can be set.")
        self._card, self._sources, self._files, self._folder = card, card.shapes, files, folder
        self.mass, self._keywords, self._classes = mass, keywords, classes
        self._workspaces: dict[tuple[Path, str], Workspace] = {}
        self._tables: dict[Path, ShapeTable] = {}
        self._paths: dict[str, Path] = {}
        self._first: dict[str, tuple[str, Histogram]] = {}  # of each channel
        self._remarks: set[tuple[str, str]] = set()

    @property
    def most_bins(self) -> int:
        return max((histogram.values.size for _, histogram in self._first.values()), default=0)

    @property
    def uses_workspaces(self) -> bool:
        sources = self._sources.values()
        return bool(self._card.imports) or any(
            ":" in s.nominal and not _is_table(s.file or "") for s in sources
        )

    def nominal(self, channel: str, process: str) -> Histogram | Named | None:
        """None where events are only counted. Of a workspace, data come as they are, and a
        process as a histogram if it is one.
        """
        source = self._source(channel, process)
        if source is None or source.file is None:
            return None
        with located(source.line):
            address = self._address(source, source.nominal, channel, process)
            if (named := self._stored(*address)) is None:
                return self._read(source, channel, *address)
            return (process != DATA and _as_histogram(named)) or named

    def norm(self, channel: str, process: str) -> Named | None:
        """What multiplies the rate of a pdf."""
        source = self._source(channel, process)
        if source is None or source.file is None:
            return None
        with located(source.line):
            path, name = self._address(source, source.nominal, channel, process)
            if (named := self._stored(path, name)) is None or named.kind.startswith("RooData"):
                return None
            return self._workspace(path, name.partition(":")[0]).nodes.get(f"{named.name}_norm")

    def has_variation(self, channel: str, process: str, name: str) -> bool:
        source = self._source(channel, process)
        if source is None or source.systematic is None:
            return False
        with located(source.line):
            path, name = self._address(source, source.systematic, channel, process, name)
            if _is_table(path.name):
                return self._table(path).has(name)
            holder, colon, inner = name.partition(":")
            if not colon:
                return self._files.has(path, name)
            workspace = self._workspace(path, holder)
            return inner in workspace.datasets or inner in workspace.nodes

    def variation(self, channel: str, process: str, name: str) -> Histogram:
        source = self._source(channel, process)
        assert source
        if source.systematic is None:
            raise InputError(f"The shapes of {source.line} have no pattern for systematics.")
        address = self._address(source, source.systematic, channel, process, name)
        if (named := self._stored(*address)) is None:
            return self._read(source, channel, *address)
        if not (histogram := _as_histogram(named)):
            raise InputError(f"The {named} is no histogram, so it cannot be a shape's variation.")
        return histogram

    def workspace(self, line: Line, file: str, name: str) -> "Workspace":
        return self._workspace(self._locate(line, self._filled(file)), self._filled(name))

    def _workspace(self, path: Path, name: str) -> "Workspace":
        if (path, name) not in self._workspaces:
            from muhat.formats.roofit.workspace import Workspace

            stored, origin = self._files.stored(path, name, "RooWorkspace"), f"{path.name}:{name}"
            with located(origin):
                self._workspaces[path, name] = Workspace(stored, origin, self._classes)
        return self._workspaces[path, name]

    def _stored(self, path: Path, address: str) -> Named | None:
        """None unless the address is in a workspace."""
        holder, colon, name = address.partition(":")
        return (
            self._workspace(path, holder).find(name) if colon and not _is_table(path.name) else None
        )

    def _table(self, path: Path) -> "ShapeTable":
        if path not in self._tables:
            from muhat.formats.datacard.tables import ShapeTable

            self._tables[path] = ShapeTable(path)
        return self._tables[path]

    def _read(self, source: ShapeSource, channel: str, path: Path, name: str) -> Histogram:
        histogram = (
            self._table(path).histogram(name)
            if _is_table(path.name)
            else self._files.histogram(path, name)
        )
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

    def _locate(self, line: Line, name: str) -> Path:
        if name not in self._paths:
            found = list(filter(os.path.isfile, (Path(name), beside := self._folder / name)))
            self._paths[name] = found[0] if found else beside
            if found and not found[0].samefile(found[-1]):
                self._card.warn(
                    line,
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
            return self._filled(text)

        if (file := filled(source.file or "")).partition(":")[0].lower().endswith(_OTHER_TABLES):
            raise InputError(f"Tables are read as CSV or Parquet. Save {file} as one of those.")
        return self._locate(source.line, file), filled(pattern)

    def _filled(self, text: str) -> str:
        if "$" not in text:
            return text
        if "$MASS" in text:
            if self.mass is None:
                raise InputError("It uses $MASS, so it needs a mass (--mass).")
            text = text.replace("$MASS", str(float(self.mass)).removesuffix(".0"))
        for word in sorted(self._keywords, key=len, reverse=True):
            text = text.replace(f"${word}", str(self._keywords[word]))
        if left := re.search(r"\$([A-Z][A-Z0-9]*)", text):
            raise InputError(
                f"It uses {left[0]}, so it needs that keyword (--keyword {left[1]}=VALUE)."
            )
        return text


def _is_table(file: str) -> bool:
    return file.lower().endswith(_TABLES)


def _as_histogram(named: Named) -> Histogram | None:
    """A RooDataHist or a RooHistPdf. RooFit takes a negative bin as zero, but not in the total."""
    if named.kind == "RooDataSet":
        raise InputError(f"The {named} holds events, where a pdf or a histogram is needed.")
    if named.kind == "RooDataHist" and (data := named.node).columns is None:
        values, axes = np.maximum(data.weights, 0), tuple(map(data.edges, data.variables))
        variances = values if data.variances is None else data.variances
        return Histogram(
            values, variances, axes, (), float(data.weights.sum()), True, tuple(data.variables)
        )
    if named.kind == "RooHistPdf" and isinstance(named.node, graph.Histogram):
        xs, edges, values = *named.node.steps[:2], np.asarray(named.node.steps.values)
        if all(x.kind == "RooRealVar" for x in xs) and (total := values.sum()) > 0:
            return Histogram(
                values / total,
                0 * values,
                tuple(edges),
                observables=tuple(x.name for x in xs),
                is_density=True,
            )
    return None


def _same_axes(one: Histogram, other: Histogram) -> bool:
    """Edges may have passed through single precision. A histogram without labels fits any."""
    if one.labels and other.labels and one.labels != other.labels:
        return False
    return len(one.axes) == len(other.axes) and all(
        a.size == b.size
        and (a.tobytes() == b.tobytes() or np.allclose(a, b, 1e-6, 1e-6 * (a[1] - a[0])))
        for a, b in zip(one.axes, other.axes, strict=True)
    )
