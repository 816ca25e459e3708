"""Time parametric fits and toys on one core, beside RooFit; and toys of a joint model.

    ROOT_PYTHON=/path/to/python python benchmarks/parametric.py [--quick]

A fit is from the arrays to the errors, on a model whose programs are made anew. RooFit gets the
faster of its cpu and codegen back ends, at strategy 0 and without its set-up. Both fit RooFit's
events from the same start, and must agree. A toy is drawn and fitted once.
"""

from timing import CORPUS, best_time, header, row, use_one_core

use_one_core()

import argparse
import json
import os
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import parametric_models as models

import muhat
from muhat.fitting.minimise import minimise_each
from muhat.frequentist.calculators.batch import TOY_EFFORT
from muhat.model.parametric.likelihood import shared_programs

MASSES = (5100, 5600)


def roofit(model, parameters, observables, toys=0):
    with tempfile.TemporaryDirectory() as folder:
        job, result = Path(folder, "job.json"), Path(folder, "result.npz")
        job.write_text(
            json.dumps(
                {"model": model, "parameters": parameters, "observables": observables, "toys": toys}
            )
        )
        script = Path(__file__).with_name("roofit_parametric.py")
        subprocess.run(
            [os.environ["ROOT_PYTHON"], script, job, result], check=True, capture_output=True
        )
        found = dict(np.load(result))
    return found, json.loads(str(found["seconds"]))


def options(parameters):
    start = {name: values[1] for name, values in parameters.items()}
    return {"start": start, "bounds": {name: values[2:] for name, values in parameters.items()}}


def compare_fits(title, make, parameters, theirs, seconds):
    def fit():
        shared_programs.cache_clear()
        return muhat.fit(make())

    ours = fit()
    values, errors = np.transpose([theirs[f"fit_{name}"] for name in ours.labels])
    apart = np.abs((ours.values.vector - values) / errors).max()
    widths = np.abs(ours.errors.vector / errors - 1).max()
    assert apart < 0.2, (title, apart)
    time = best_time(fit, 2.0)
    fastest = min(seconds.get(backend, np.inf) for backend in ("cpu", "codegen"))
    row(
        title,
        1e3 * time,
        1e3 * seconds["cpu"],
        1e3 * seconds.get("codegen", np.nan),
        fastest / time,
        float(apart),
        float(widths),
    )


def toy_seconds(model, x, count):
    points, generator = np.tile(x, (count, 1)), np.random.default_rng(1)

    def toys():
        data = model.draw(points, generator, auxiliary=True)
        assert minimise_each(model, points, data, model.region(), TOY_EFFORT).converged.all()

    toys()
    return best_time(toys, 2.0) / count


def joint_toys():
    alone = muhat.load(next(CORPUS.glob("data/histfactory/*1Lbb*.json")))
    shapes = [
        muhat.Shape("gaussian", mean=5, sigma=0.3, events=f"3*{alone.poi}"),
        muhat.Shape("exponential", slope="slope", events="background"),
    ]
    events = np.random.default_rng(2).exponential(8, 60)
    joint = muhat.combine([alone, muhat.unbinned(events, shapes, {alone.poi: 1}, range=(0, 10))])
    times = [
        toy_seconds(m, muhat.fit(m, fixed={m.poi: 0}).values.vector, 500) for m in (alone, joint)
    ]
    header("toys of 1Lbb", "alone, ms", "joined to 45 events, ms", "ratio")
    row("", 1e3 * times[0], 1e3 * times[1], times[1] / times[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="without the million events")
    sizes = [20_000] if parser.parse_args().quick else [20_000, 10**6]
    header(
        "fit with errors", "muhat, ms", "cpu", "codegen", "ratio", "values apart, σ", "errors apart"
    )
    for size in sizes:
        parameters = models.mass_time(size)
        found, seconds = roofit("mass-time", parameters, ["m", "t"])

        def mass_time(found=found, parameters=parameters):
            ranges = {"m": MASSES, "t": (-0.5, 12)}
            return muhat.unbinned(found, models.MASS_TIME, range=ranges, **options(parameters))

        compare_fits(f"mass × time, {size:,} events", mass_time, parameters, found, seconds)
    tracemalloc.start()
    muhat.fit(mass_time())
    memory = tracemalloc.get_traced_memory()[1] / sizes[-1]
    tracemalloc.stop()

    smeared, seconds = roofit("landau", models.LANDAU_GAUSS, ["x"])

    def landau():
        return muhat.unbinned(
            smeared["x"], models.LANDAU, range=(-5, 40), **options(models.LANDAU_GAUSS)
        )

    compare_fits("Landau ⊗ Gaussian, 8,700 events", landau, models.LANDAU_GAUSS, smeared, seconds)
    found, seconds = roofit("categories", models.TWO_CATEGORIES, ["m", "cat"], toys=30)

    def categories():
        given = options(models.TWO_CATEGORIES)
        return muhat.unbinned(
            found["m"], models.CATEGORIES, range=MASSES, categories=found["cat"], **given
        )

    compare_fits("two categories, 5,700 events", categories, models.TWO_CATEGORIES, found, seconds)
    model = categories()
    truth = model.parameters.vector(
        {name: values[0] for name, values in models.TWO_CATEGORIES.items()}
    )
    ours = toy_seconds(model, truth, 200)
    header("toys of two categories", "muhat, ms", "RooFit, ms", "ratio")
    row("", 1e3 * ours, 1e3 * seconds["toy"], seconds["toy"] / ours)
    joint_toys()
    print(f"\nThe fit of {sizes[-1]:,} events in mass × time takes {memory:.0f} bytes for each.")


if __name__ == "__main__":
    main()
