"""What a scan finds at one point."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from inspect import signature
from typing import Any

import numpy as np

from muhat.core.errors import InferenceError, InputError
from muhat.core.result import UNEXPORTED
from muhat.core.version import __version__
from muhat.methods.hypotest import METHODS as TEST_METHODS
from muhat.methods.hypotest import hypotest
from muhat.methods.limit import limit
from muhat.methods.significance import significance
from muhat.model.model import Model
from muhat.studies.candidates import candidates
from muhat.studies.evidence import log_bayes_factor
from muhat.studies.hypotheses import Hypothesis, data_digest
from muhat.studies.repeats import options_digest
from muhat.toys.store import Origin, origin_of

VERBS: dict[str, Callable[..., Any]] = {
    "limit": limit,
    "test": hypotest,
    "significance": significance,
    "candidates": candidates,
    "bayes-factor": log_bayes_factor,
}


@dataclass(frozen=True)
class Outcome:
    """A number, the method really used, its Monte Carlo error, and its band (−2σ to +2σ)."""

    method: str
    observed: float
    mc_error: float = 0.0
    expected: tuple[float, ...] | None = None


@dataclass(frozen=True)
class ScanPoint:
    """`value` is the parameter of interest under this hypothesis. What was not found is None.

    `limits` are by the method asked for. `cls` tests `value`. `z` and `p_value` are local, and
    `expected_z` is the median if the hypothesis is true. `weights` are ln(1 + s/b) for each bin
    with events, as "channel[bin]". `errors` say, by step, why a result is missing.
    """

    name: str
    values: tuple[Any, ...]
    value: float
    poi: str | None = None
    limits: dict[str, Outcome] = field(default_factory=dict)
    cls: Outcome | None = None
    z: Outcome | None = None
    p_value: float | None = None
    expected_z: float | None = None
    log_bayes_factor: Outcome | None = None
    weights: dict[str, float] | None = None
    errors: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    origin: Origin | None = field(default=None, metadata=UNEXPORTED)
    data_digest: str = field(default="", metadata=UNEXPORTED)
    bad_input: bool = field(default=False, metadata=UNEXPORTED)

    def packed(self) -> np.ndarray:
        return np.frombuffer(json.dumps(asdict(self)).encode(), dtype=np.uint8)


def unpacked(packed: np.ndarray) -> ScanPoint:
    def outcome(entry: dict[str, Any]) -> Outcome:
        entry["expected"] = entry["expected"] and tuple(entry["expected"])
        return Outcome(**entry)

    found = json.loads(packed.tobytes())
    found |= {key: outcome(found[key]) for key in ("cls", "z", "log_bayes_factor") if found[key]}
    found |= {key: tuple(found[key]) for key in ("values", "warnings")}
    found["limits"] = {method: outcome(entry) for method, entry in found["limits"].items()}
    return ScanPoint(**found | {"origin": Origin(*found["origin"])})


@dataclass(frozen=True)
class Recipe:
    """The steps to take at every point. Each verb gets those of the `options` that it takes."""

    steps: tuple[str, ...]
    methods: tuple[str, ...]
    options: Mapping[str, Any]

    def key(self, hypothesis: Hypothesis, value: float) -> str:
        """Under which a store keeps a point."""
        parts = [__version__, *hypothesis[:2], value, self.steps, self.methods, self.options]
        return f"scan/{options_digest(parts)}"

    def run(self, hypothesis: Hypothesis, value: float, stored: list[ScanPoint]) -> ScanPoint:
        """A stored point is used only if its model is the same as today's."""
        found: dict[str, Any] = {"limits": {}, "errors": {}, "warnings": ()}
        with _reported(found, "model"):
            model = hypothesis.model()
            found["poi"] = self.options.get("poi") or model.poi
            found["origin"] = origin = origin_of(model, 0)
            found["data_digest"] = data_digest(model)
            for point in stored:
                if point.origin and point.origin.same_model(origin):
                    return point
            for step in self.steps:
                for method in self.methods if step == "limit" else ("",):
                    with _reported(found, f"{step} ({method})" if method else step):
                        found["warnings"] += self._take(step, method, model, value, found)
        found["warnings"] = tuple(dict.fromkeys(found["warnings"]))
        return ScanPoint(hypothesis.name, hypothesis.values, value, **found)

    def _take(
        self, step: str, method: str, model: Model, value: float, found: dict[str, Any]
    ) -> tuple[str, ...]:
        """Put a step's numbers into `found`, and return its warnings."""
        taken = signature(VERBS[step]).parameters
        options = {
            key: item for key, item in {**self.options, "workers": 1}.items() if key in taken
        }
        result: Any = model
        if step == "limit":
            result = limit(model, method=method, **options)
            found["limits"][method] = _outcome(result, result.observed, result.expected)
        elif step == "test":
            first = next(name for name in self.methods if name in TEST_METHODS)
            result = hypotest(model, value, method=first, **options)
            if result.cls is None:
                raise InputError(f"The statistic {result.statistic} has no CLs.")
            found["cls"] = _outcome(result, result.cls, result.expected)
        elif step == "significance":
            rough = all(name.endswith("asymptotic") for name in self.methods)
            options |= {"signal": value, "method": "asymptotic" if rough else "auto"}
            result = significance(model, **options)
            found |= {"z": _outcome(result, result.z), "p_value": result.p_value}
            found["expected_z"] = result.expected
        elif step == "candidates":
            options["signal"] = value
            bins = candidates(model, **options).bins
            found["weights"] = {f"{b.channel}[{b.bin}]": b.weight for b in bins if b.observed}
        else:
            found["log_bayes_factor"] = Outcome("bayes", *log_bayes_factor(model, value, **options))
        return tuple(result.warnings)


def _outcome(result: Any, observed: float, band: tuple[float, ...] | None = None) -> Outcome:
    expected = tuple(map(float, band)) if band else None
    return Outcome(result.method, float(observed), float(result.mc_error), expected)


@contextmanager
def _reported(found: dict[str, Any], step: str) -> Iterator[None]:
    try:
        yield
    except (InputError, InferenceError) as error:
        found["errors"][step] = str(error)
        found["bad_input"] = isinstance(error, InputError)
