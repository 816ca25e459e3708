"""Whether data look like the simulation, in each variable and in the score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from muhat.classify.events import class_named
from muhat.classify.records import Classifier
from muhat.classify.shapes import LEVEL, ShapeTest, data_test, overall_p_value
from muhat.core.errors import InferenceError, InputError
from muhat.core.result import Result, Table, number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Agreement(Result):
    """`p_value` allows for the number of `tests`, which are of shapes only; the worst is first."""

    p_value: float
    disagrees: bool
    observed: int
    expected: float
    tests: tuple[ShapeTest, ...]

    def tables(self) -> list[Table]:
        rows = [(t.name, number(t.chi2, 4), str(t.dof), number(t.p_value, 2)) for t in self.tests]
        title = f"Shapes of {self.observed:,} events against {number(self.expected)} simulated"
        rows.append(("all together", "", "", number(self.p_value, 2)))
        return [Table(title, ("variable", "χ²", "dof", "p-value"), rows)]


def compare_with_data(
    classifier: Classifier, data: Any, *, classes: Sequence[Any] | None = None
) -> Agreement:
    """Test unweighted data against the sum of `classes`, by default the backgrounds."""
    names, simulated = classifier.classes, classifier.events
    wanted = names[1:] if classes is None else [classes] if isinstance(classes, str) else classes
    rows = np.isin(simulated.classes, [class_named(name, names) for name in wanted])
    if not rows.any():
        raise InputError("Name at least one class.")
    seen, weights = classifier.scorer.unlabelled(data), simulated.weights[rows]
    tests = [data_test("score", classifier.scores[rows], weights, classifier.scorer.scores(seen))]
    if classifier.method != "scores" and seen.x.ndim == 2:
        for i, name in enumerate(classifier.variables):
            tests.append(data_test(name, simulated.x[rows, i], weights, seen.x[:, i]))
    tests.sort(key=lambda test: test.p_value if test.dof else 2)
    if np.isnan(p_value := overall_p_value(test.p_value for test in tests)):
        raise InferenceError("There are too few events, or too little overlap, to compare shapes.")
    note = f"The data disagree with the simulation (p = {p_value:.2g}), most in {tests[0].name!r}."
    return Agreement(
        method="chi2",
        seed=classifier.seed,
        p_value=p_value,
        disagrees=p_value < LEVEL,
        observed=len(seen.x),
        expected=float(weights.sum()),
        tests=tuple(tests),
        warnings=(note,) * (p_value < LEVEL),
    )
