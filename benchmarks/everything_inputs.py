"""The generated files that everything.py reads. Each size has the same names, in its own folder."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd

import muhat


def write_inputs(size, seed):
    """Into the current folder."""
    random = np.random.default_rng(seed)
    write_workspaces(size, random)
    write_tables(size, random)
    model, planes = muhat.load("model.json"), 100.0 * np.arange(size.planes)
    for shard in (1, 2):
        muhat.hypotest(
            model, method="cls-toys", toys=size.toys, seed=seed, shard=f"{shard}/2",
            store=f"{shard}.toys",
        )  # fmt: skip
    detector = muhat.Detector(planes, resolution=0.05, material=0.01, field=1.0, unit="mm")
    tracks = muhat.simulate_tracks(detector, tracks=size.events, momentum=5.0, seed=seed)
    pd.DataFrame(tracks.columns()).to_csv("hits.csv", index=False)


def write_json(name, document):
    Path(name).write_text(json.dumps(document))


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def background(name, channel, yields, systematics, random):
    """A fifth of the systematics change its rate, and a tenth its shape."""
    modifiers = [modifier(f"stat_{channel}", "staterror", (0.05 * yields).tolist())]
    for k, draw in enumerate(random.random(systematics)):
        if draw < 0.2:
            down, up = random.uniform(0.01, 0.08, 2)
            modifiers.append(modifier(f"sys{k}", "normsys", {"lo": 1 - down, "hi": 1 + up}))
        elif draw < 0.3:
            change = yields * random.normal(0, 0.03, len(yields))
            sides = {"lo_data": list(yields - 0.8 * change), "hi_data": list(yields + change)}
            modifiers.append(modifier(f"sys{k}", "histosys", sides))
    return {"name": name, "data": yields.tolist(), "modifiers": modifiers}


def write_workspaces(size, random):
    """background.json and patchset.json, with a peak at masses 0 to 1; model.json and 1.json."""
    x, channels, observations = np.linspace(0, 1, size.bins), [], []
    for name in (f"c{c}" for c in range(size.channels)):
        yields = random.uniform(10, 60, (size.samples, 1)) * np.exp(-2 * x)
        samples = [
            background(f"b{s}", name, row, size.systematics, random) for s, row in enumerate(yields)
        ]
        channels.append({"name": name, "samples": samples})
        observations.append({"name": name, "data": random.poisson(yields.sum(0)).tolist()})
    workspace = {
        "channels": channels, "observations": observations, "version": "1.0.0",
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    }  # fmt: skip

    def signal(mass):
        peak = 6 * np.exp(-0.5 * ((x - mass) / 0.15) ** 2)
        rate = modifier("sys0", "normsys", {"lo": 0.95, "hi": 1.05})
        return {"name": "s", "data": list(peak), "modifiers": [modifier("mu", "normfactor"), rate]}

    def patch(mass):
        paths = (f"/channels/{c}/samples/0" for c in range(size.channels))
        steps = [{"op": "add", "path": path, "value": signal(mass)} for path in paths]
        return {"metadata": {"name": f"m{mass:.3f}", "values": [mass]}, "patch": steps}

    digest = hashlib.sha256(json.dumps(workspace, sort_keys=True).encode()).hexdigest()
    metadata = {"description": "", "digests": {"sha256": digest}, "labels": ["mass"]}
    patches = [patch(mass) for mass in np.linspace(0, 1, size.masses)]
    write_json("background.json", workspace)
    write_json("patchset.json", {"metadata": metadata, "patches": patches, "version": "1.0.0"})
    for name, mass in (("model.json", 0.4), ("1.json", 1.0)):
        added = [each | {"samples": [signal(mass), *each["samples"]]} for each in channels]
        write_json(name, workspace | {"channels": added})


def write_tables(size, random):
    """events.csv and data.csv to classify, peak.csv, and points.csv with two curves for it."""
    label = random.random(size.events) < 0.5
    columns = {f"v{k}": random.normal(label / (k + 1), 1 + 0.1 * k * label) for k in range(6)}
    pd.DataFrame(columns | {"label": label.astype(int)}).round(5).to_csv("events.csv", index=False)
    data = {name: random.normal(size=size.events // 2) for name in columns}
    pd.DataFrame(data).round(5).to_csv("data.csv", index=False)
    peak = [random.normal(5, 0.3, size.events // 20), random.exponential(4, size.events) % 10]
    pd.DataFrame({"mass": np.concatenate(peak)}).round(5).to_csv("peak.csv", index=False)
    Path("peak.yaml").write_text(
        "kind: unbinned\ntable: peak.csv\nevents: mass\nrange: [0, 10]\nshapes:\n"
        "- {shape: gaussian, mean: 5, sigma: width, events: signal}\n"
        "- {shape: exponential, slope: slope, events: background}"
    )
    x = np.linspace(0, 1, size.events // 20)
    points = {"x": x, "y": random.normal(1 + 2 * x + x**2, 0.1), "yerr": 0.1}
    pd.DataFrame(points).to_csv("points.csv", index=False)
    table = "kind: least-squares\ntable: points.csv\nx: x\ny: y\nyerr: yerr\n"
    Path("line.yaml").write_text(table + "function: a + b*x\nparameters: {a: 0, b: 1}")
    Path("bent.yaml").write_text(
        table + "function: a + b*x + c*x*x\nparameters: {a: 0, b: 1, c: 0}"
    )
