"""Formulas that turn a few simulated samples into the prediction at any couplings.

Each sample is a known combination of the terms of a polynomial in the couplings. Solving for the
terms gives the factor on each sample (Baak et al., NIM A 771 (2015) 39).
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations_with_replacement

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.core.formula import chained, names_in, numeral, quoted
from muhat.core.parameters import Parameter, Parameters
from muhat.model.formulas import FormulaGraph, values_of

MAX_TERMS = 1000
# Such as m1, 2p45 or 0_5.
_VALUE = r"(m?)([0-9]+)(?:(?:[p.]|_(?=[0-9](?:_|$)))([0-9]+))?(?=_|$)"
_EFT = re.compile(
    r"(?P<stem>.*?_)??(?:(?P<sm>sm)|(?P<kind>sm_lin_quad_mixed|sm_lin_quad|quad_mixed|lin|quad|mixed)_(?P<rest>.+))"
)


def coupling_formulas(
    samples: Mapping[str, Mapping[str, float]], amplitudes: Sequence[str]
) -> dict[str, str]:
    """The factor on each sample, for a rate that is the square of Σ amplitude × a constant.

    samples: the couplings at which each was simulated. Each holds the yield at those couplings.
    amplitudes: formulas of the couplings, such as ["kt**2", "kt*kl"] for gg → HH.

    With more samples than the rate has terms, the terms come from least squares.
    """
    names = list(dict.fromkeys(name for amplitude in amplitudes for name in names_in(amplitude)))
    for sample, point in samples.items():
        if missing := [name for name in names if name not in point]:
            raise InputError(f"The sample {sample!r} needs a value of {missing[0]!r}.")
    if not 0 < len(amplitudes) * (len(amplitudes) + 1) // 2 <= MAX_TERMS:
        raise InputError(f"The rate must have 1 to {MAX_TERMS:,} terms.")
    terms = [f"({a})*({b})" for a, b in combinations_with_replacement(amplitudes, 2)]
    graph = FormulaGraph(Parameters(dict.fromkeys(names, Parameter(1.0))), {})
    registers = np.array([*map(graph.formula, terms)])
    points = np.array([[point[name] for name in names] for point in samples.values()], dtype=float)
    anywhere = np.random.default_rng(0).uniform(0.5, 2, (2 * len(terms), len(names)))
    matrix, generic = (
        values_of(graph.new_arrays(), at.reshape(len(at), len(names)), registers)
        for at in (points, anywhere)
    )
    return _solved(list(samples), terms, matrix, np.linalg.matrix_rank(generic))


def eft_formulas(processes: Iterable[str]) -> dict[str, str]:
    """The factor on each of these processes that holds terms of SM + Σ c·L + Σ c²·Q + Σ c·c′·M.

    Its name says which, after any prefix: sm; lin_C; quad_C; mixed_C_D; sm_lin_quad_C for
    SM + L + Q; and sm_lin_quad_mixed_C_D for the whole prediction at C = D = 1.
    """
    groups = defaultdict(list)
    for process in processes:
        if match := _EFT.fullmatch(process):
            groups[match["stem"]].append(match)
    found: dict[str, str] = {}
    for matches in groups.values():
        singles = [m["rest"] for m in matches if m["kind"] and "mixed" not in m["kind"]]
        rows = {m.string: _terms_in(m, singles) for m in matches}
        terms = list(dict.fromkeys(term for row in rows.values() for term in row))
        if len(terms) > MAX_TERMS:
            raise InputError(f"The rate must have 1 to {MAX_TERMS:,} terms.")
        matrix = np.array([[term in row for term in terms] for row in rows.values()], dtype=float)
        found |= _solved(list(rows), terms, matrix, len(terms))
    return found


def _terms_in(match: re.Match[str], coefficients: Sequence[str]) -> list[str]:
    kind, rest = match["kind"], match["rest"]
    with located(f"process {match.string!r}"):
        if kind == "quad_mixed":
            raise InputError(
                "Tools differ in which terms such a sample holds. Give its formula under 'scale'."
            )
        if kind and "mixed" in kind:
            pairs = [(a, b) for a in coefficients for b in coefficients if f"{a}_{b}" == rest]
            if not pairs:
                raise InputError("It must name two coefficients that have samples of their own.")
            own = sorted(map(quoted, pairs[0]))
        else:
            own = [quoted(rest)] if kind else []
    linear, quadratic, mixed = own, [f"{c}*{c}" for c in own], ["*".join(own)] * (len(own) == 2)
    return {"lin": linear, "quad": quadratic, "mixed": mixed}.get(
        kind, ["1", *linear, *quadratic, *mixed]
    )


def _solved(samples: list[str], terms: list[str], matrix: Floats, needed: int) -> dict[str, str]:
    """`matrix` has the share of each term (columns) in each sample."""
    if not (len(samples) and np.isfinite(matrix).all() and np.linalg.matrix_rank(matrix) >= needed):
        raise InputError(
            f"The rate has {needed} independent terms, which the samples {', '.join(samples[:8])} "
            "do not determine."
        )
    weights = np.linalg.pinv(matrix, 1e-13).T
    weights = np.where(np.abs(weights - weights.round()) < 1e-12, weights.round(), weights)
    return {
        sample: chained(
            "+", [f"{numeral(w)}*{term}" for w, term in zip(row.tolist(), terms, strict=True) if w]
        )
        for sample, row in zip(samples, weights, strict=True)
    }


def couplings_in(name: str, couplings: Iterable[str]) -> tuple[str, dict[str, float]]:
    """The rest of a name such as ggHH_kl_2p45_kt_m1_bbgg, and the values that it spells."""
    values = {}
    for coupling in couplings:
        if match := re.search(rf"(?:^|_){re.escape(coupling)}_{_VALUE}", name, re.IGNORECASE):
            values[coupling] = float(f"{'-' * len(match[1])}{match[2]}.{match[3] or 0}")
            name = name[: match.start()] + name[match.end() :]
    return name, values
