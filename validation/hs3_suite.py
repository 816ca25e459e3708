"""Compare with the likelihood scans of HS3's conformance suite (Phmonski/HS3TestSuite on GitHub).

Usage: hs3_suite.py FOLDER, which is a clone of the suite.

The suite's values hold the errors of RooFit's default integrals. So where a scan differs, ROOT is
asked again with tighter ones; ROOT_PYTHON is as for against_root.py. Exits with status 1 if that
differs by over 0.001%.
"""

import json
import sys
from pathlib import Path

import numpy as np
from against_root import root_values

import muhat


def compared(file, check):
    """A line on twice the change in −ln L along the scan, and whether that is good enough."""
    target = {"distribution": check["target"]["pdf"], "data": check["target"]["data"]}
    model = muhat.load(file, **target)
    start = {k: v for k, v in check["reference_point"].items() if k in model.parameters}
    points = [start, *(start | {check["scan_parameter"]: x} for x in check["scan_points"])]
    ours, theirs = 2 * np.array([*map(model.nll, points)]), np.array(check["expected"])
    ours = ours[1:] - ours[0]
    if np.isnan(theirs).any():
        return "the suite has no values", True
    if np.allclose(ours, theirs, check["tolerance"]["rtol"], check["tolerance"]["atol"]):
        return "agrees", True
    tight = 2 * root_values({"file": str(file), "points": points, **target})
    gaps = np.abs(ours - theirs).max(), np.abs(ours - (tight[1:] - tight[0])).max()
    line = f"differs by {gaps[0]:.2g} in {np.abs(theirs).max():.4g}; tighter, by {gaps[1]:.2g}"
    return line, gaps[1] < 1e-5 * np.abs(theirs).max()


if __name__ == "__main__":
    failed = False
    for path in sorted(Path(sys.argv[1]).glob("fixtures/*/expected.json")):
        for check in json.loads(path.read_text())["checks"]:
            if "scan" in check["kind"]:
                line, agrees = compared(path.with_name("hs3.json"), check)
                print(f"{path.parent.name}: {line}", flush=True)
                failed |= not agrees
    sys.exit(failed)
