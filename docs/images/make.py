"""Draw the gallery: python docs/images/make.py"""

import math
from pathlib import Path

import numpy as np
from PIL import Image

import muhat
from muhat.core.result import Result
from muhat.plot.drawing import overlay

HERE = Path(__file__).parent
WIDTH = 760


def draw(name: str, results: Result | list[Result], **labels: str) -> None:
    """Small files, with a palette."""
    overlay(results, file=(file := HERE / f"{name}.png"), **labels)
    image = Image.open(file).convert("RGB")
    image.thumbnail((WIDTH, 2 * WIDTH), Image.Resampling.LANCZOS)
    image.quantize(128, Image.Quantize.FASTOCTREE).save(file, optimize=True)


edges = np.arange(100, 182, 2.0)
centres = edges[:-1] + 1
background = 900 * np.exp(-(centres - 100) / 30)


def peak(mass: float) -> np.ndarray:
    return 100 * np.exp(-(mass - 100) / 25 - ((centres - mass) / 3) ** 2 / 2)


observed = np.random.default_rng(4).poisson(background + 1.6 * peak(140))


def resonance(mass: float) -> muhat.Model:
    builder = muhat.Builder(poi="mu")
    builder.channel("SR", observed=observed, samples={"signal": peak(mass), "other": background})
    builder.factor("mu", samples="signal")
    builder.rate("norm", error=0.05, samples="other")
    return builder.build()


def coupled(mass: float, coupling: float) -> muhat.Model:
    rate = 10 * coupling**2 * math.exp(-mass / 100)
    return muhat.counting(observed=105, background=(100, 5), efficiency=rate)


search = muhat.load(HERE.parents[1] / "examples" / "search.json")
count = muhat.counting(observed=10, background=(5, 1), efficiency=(1, 0.1))
generator = np.random.default_rng(1)
events = np.append(generator.normal(5, 0.3, 150), generator.exponential(4, 1500))
shapes = [
    muhat.Shape("gaussian", mean="m", sigma="w", events="s"),
    muhat.Shape("exponential", slope="k", events="b"),
]
grid = {"mass": np.linspace(0, 240, 9), "coupling": np.linspace(1, 5, 9)}

draw("stack", muhat.fit(search))
draw("impacts", muhat.impacts(search, top=12))
draw("limit", [muhat.limit(search, method=method, seed=1) for method in ("cls", "bayes")])
draw("posterior", muhat.limit(count, method="bayes"))
draw("toys", muhat.hypotest(search, 1.5, method="cls-toys", toys=5000, seed=1))
limits = muhat.scan(resonance, range(106, 176, 2), method=["cls-asymptotic", "bayes"], seed=1)
draw("brazil", limits, xlabel="Mass [GeV]")
draw("contours", muhat.scan(coupled, grid, method="cls-asymptotic"))
draw("unbinned", muhat.fit(muhat.unbinned(events, shapes, {"m": 5, "w": 0.3}, range=(0, 10))))
draw("belt", muhat.belt(background=3, cl=0.9, up_to=15))
