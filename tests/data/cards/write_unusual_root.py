"""Writes unusual.root, and in unusual.json what ROOT reads back. Run it here, with PyROOT."""

import json
import random
from array import array
from itertools import product
from pathlib import Path

import ROOT

ROOT.TH1.AddDirectory(False)
draw = random.Random(1)


def buffered(histogram, weighted=True):
    histogram.SetBuffer(100)
    for _ in range(30):
        point = [draw.uniform(-0.5, 3.5) for _ in range(histogram.GetDimension())]
        histogram.Fill(*point, draw.uniform(-0.5, 2) if weighted else 1.0)
    return histogram


def filled(histogram):
    buffered(histogram).BufferEmpty(1)
    return histogram


def line(name, kind=ROOT.TH1D):
    return kind(name, "", 3, 0, 3)


def grid(name):
    return ROOT.TH2D(name, "", 3, 0, 3, 2, 0, 3)


readable = [
    buffered(line("buffered")),
    buffered(line("buffered integers", ROOT.TH1I), weighted=False),
    buffered(ROOT.TH1F("buffered uneven", "", 3, array("d", [0, 0.5, 2, 3]))),
    buffered(grid("buffered grid")),
    buffered(ROOT.TH3D("buffered cube", "", 2, 0, 3, 3, 0, 3, 2, 0, 3)),
    buffered(filled(line("buffered again"))),
    read := buffered(line("buffered and read")),
    zoomed := filled(line("zoomed")),
    overflow := filled(line("zoomed with overflow")),
    unzoomed := filled(line("unzoomed")),
    zoomed_grid := filled(grid("zoomed grid")),
    labelled := filled(line("labelled")),
    fitted := filled(line("with a function")),
]
read.GetBinContent(1)
zoomed.GetXaxis().SetRange(2, 3)
overflow.GetXaxis().SetRange(2, 4)
unzoomed.GetXaxis().SetRange(2, 3)
unzoomed.GetXaxis().SetRange(0, 0)
zoomed_grid.GetYaxis().SetRange(2, 2)
labelled.GetXaxis().SetBinLabel(3, "mm")
labelled.GetXaxis().SetBinLabel(1, "ee")
fitted.GetListOfFunctions().Add(ROOT.TF1("f", "pol1", 0, 3).Clone())
fitted.SetOption("hist " * 60)
growing = line("growing")
growing.SetCanExtend(ROOT.TH1.kAllAxes)
unreadable = [buffered(ROOT.TH1D("automatic", "", 3, 0, 0)), buffered(growing)]

path = Path("unusual.root")
with ROOT.TFile(str(path), "recreate") as file:
    for histogram in readable + unreadable:
        file.WriteObject(histogram, histogram.GetName())
seen = {}
with ROOT.TFile(str(path)) as file:
    for histogram in (file.Get(each.GetName()) for each in readable):
        sizes = histogram.GetNbinsX(), histogram.GetNbinsY(), histogram.GetNbinsZ()
        cells = product(*(range(1, size + 1) for size in sizes[: histogram.GetDimension()]))
        bins = [histogram.GetBin(*cell) for cell in cells]
        seen[histogram.GetName()] = {
            "values": [round(histogram.GetBinContent(b), 6) for b in bins],
            "errors": [round(histogram.GetBinError(b), 6) for b in bins],
            "integral": round(histogram.Integral(), 6),
        }
path.with_suffix(".json").write_text(json.dumps(seen) + "\n")
