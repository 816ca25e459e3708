"""The workspaces that fits.py, toys.py and bayes.py time: the corpus's, or fresh ones."""

import argparse
import json
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyhf
from everything_cases import SIZES
from everything_inputs import write_workspaces
from timing import CORPUS

_FOLDER = tempfile.TemporaryDirectory()
# Channels, bins in each, samples and systematics, each of which the seed varies by up to 30%.
_SHAPES = ((3, 4, 4, 50), (6, 8, 6, 100), (12, 12, 8, 200))


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help="Time only models with these in their names.")
    parser.add_argument("--seed", type=int, help="Time fresh models, which this seed picks.")
    return parser


def workspaces(options, usual=("",)):
    if options.seed is None:
        paths, parts = sorted(CORPUS.glob("data/histfactory/*.json")), options.parts or usual
    else:
        random = np.random.default_rng(options.seed)
        paths, parts = [*_patched(random), *_generated(random)], options.parts or [""]
    return [path for path in paths if any(part in path.name for part in parts)]


def _patched(random):
    for folder in sorted(CORPUS.glob("data/patchsets/*")):
        background, patches = (
            json.loads((folder / name).read_text()) for name in ("BkgOnly.json", "patchset.json")
        )
        patch = pyhf.PatchSet(patches).patches[random.integers(len(patches["patches"]))]
        path = Path(_FOLDER.name, f"{folder.name}-{'_'.join(f'{v:g}' for v in patch.values)}.json")
        path.write_text(json.dumps(patch.apply(background)))
        yield path


def _generated(random):
    for shape in _SHAPES:
        sizes = np.rint(random.uniform(0.7, 1.3, 4) * shape).astype(int).tolist()
        names = ("channels", "bins", "samples", "systematics")
        with chdir(_FOLDER.name):
            write_workspaces(
                SIZES["small"]._replace(**dict(zip(names, sizes, strict=True))), random
            )
        folder = Path(_FOLDER.name)
        yield (folder / "model.json").rename(folder / f"generated-{sizes[0] * sizes[1]}-bins.json")
