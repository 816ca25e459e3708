"""What the default limit chooses, what that costs on one core, and how far the formulas are off.

python benchmarks/default_limits.py [--seed N] [PART OF A FILE NAME ...]
"""

from timing import header, row, use_one_core

use_one_core()

import time

import numpy as np
import subjects

import muhat

header("model", "method", "seconds", "observed", "over the formulas'", "worst error of the band")
for path in subjects.workspaces(subjects.arguments(__doc__).parse_args()):
    model = muhat.load(path)
    formulas, start = muhat.limit(model, method="cls-asymptotic"), time.process_time()
    limit = muhat.limit(model, seed=1)
    seconds, errors = (
        time.process_time() - start,
        np.divide(limit.expected_errors or 0, limit.expected),
    )
    ratio = limit.observed / formulas.observed
    row(path.stem, limit.method, seconds, limit.observed, ratio, f"{np.nanmax(errors):.0%}")
