"""Limits, tests and significances over a set of signal hypotheses."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from inspect import signature
from itertools import count, takewhile
from numbers import Real
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from muhat.core.errors import InferenceError, InputError, require_choice, require_level
from muhat.core.files import PathLike
from muhat.methods.hypotest import METHODS as TEST_METHODS
from muhat.methods.limit import METHODS as LIMIT_METHODS
from muhat.model.usage import Names, listed
from muhat.studies.exclusion import cls_margins, exclusion, limit_margins, spans_a_plane
from muhat.studies.hypotheses import READING, Hypotheses, hypotheses
from muhat.studies.scan_point import VERBS, Recipe, ScanPoint, unpacked
from muhat.studies.scan_result import TEST, Scan
from muhat.toys.executors import Parcel, thread_count
from muhat.toys.progress import Progress
from muhat.toys.seeds import chosen_seed
from muhat.toys.store import Origin, Store

_SHOWN_POINTS = 4


def scan(
    source: Any,
    over: Any = None,
    *,
    method: Names = "cls",
    compute: Names | None = None,
    cl: float = 0.95,
    value: float | Callable[..., float] = 1.0,
    axes: Sequence[str] | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    **options: Any,
) -> Scan:
    """Find limits or tests at every point, and where the signal is excluded.

    source, over, patchset, labels, only, ignore_digest, measurement, literal: see `hypotheses`.
    method: one or more limit methods. The test uses the first that `hypotest` knows.
    compute: any of "limit", "test", "significance", "candidates" and "bayes-factor". The default
        is the limit and the significance along one axis, and otherwise the test.
    value: the parameter of interest under each hypothesis, or a function of the point's values.
    axes: the labels that span the ranges or contours. The default is all that vary.
    store: a file that keeps finished points, so that an interrupted or extended scan resumes.
    Other options, such as poi, prior or toys, go to each verb that takes them.
    """
    require_level(cl)
    found, options = with_hypotheses(source, over, options)
    spanning = found.axes if axes is None else tuple(listed(axes))
    for axis in spanning:
        require_choice("axis", axis, found.axes)
    recipe = _recipe(listed(method), compute, len(spanning), options | {"cl": cl})
    values = [_checked(value(*p.values) if callable(value) else value) for p in found.points]
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    with ExitStack() as stack:
        kept = None if store is None else stack.enter_context(closing(Store(store)))
        seed = chosen_seed(kept.origin.seed if seed is None and kept and kept.origin else seed)
        if kept:
            kept.claim(Origin(seed, "scan", []))
        stack.enter_context(threadpool_limits(1))
        pool = executor or stack.enter_context(ThreadPoolExecutor(thread_count(workers)))
        recipe = replace(recipe, options={**recipe.options, "seed": seed})
        points = _run(recipe, found, values, pool, kept)
    _require_some_result(points)
    result = Scan(
        method=", ".join(recipe.methods),
        poi=next(point.poi for point in points if point.poi),
        cl=cl,
        labels=found.labels,
        axes=spanning,
        points=points,
        excluded={},
        failed=tuple(point.name for point in points if point.errors),
        seed=seed,
        warnings=_warnings(points),
    )
    return _with_exclusions(result)


def with_hypotheses(
    source: Any, over: Any, options: dict[str, Any]
) -> tuple[Hypotheses, dict[str, Any]]:
    """The hypotheses, and the options that are neither None nor theirs."""
    given = {name: option for name, option in options.items() if option is not None}
    names = (*signature(hypotheses).parameters, *READING)
    own = {name: given.pop(name) for name in names if name in given}
    return hypotheses(source, over, **own), given


def _checked(value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"The value of a hypothesis must be positive, not {value!r}.")
    return float(value)


def _recipe(
    methods: list[str], compute: Names | None, axes: int, options: dict[str, Any]
) -> Recipe:
    testable = any(method in TEST_METHODS for method in methods)
    if compute is None:
        compute = ["limit", "significance"] if axes < 2 else [TEST] * testable
        compute = compute + ["limit"] * any(method not in TEST_METHODS for method in methods)
    steps = tuple(dict.fromkeys(listed(compute)))
    if not (steps and methods):
        raise InputError("A scan needs a method, and something to compute.")
    for step in steps:
        require_choice("step", step, VERBS)
    for method in methods:
        require_choice("method", method, LIMIT_METHODS if "limit" in steps else TEST_METHODS)
    if TEST in steps and not testable:
        raise InputError(f"A test needs one of the methods {', '.join(TEST_METHODS)}.")
    taken = {name for step in steps for name in signature(VERBS[step]).parameters}
    for name in options.keys() - {"cl"}:
        require_choice("option of this scan", name, sorted(taken - {"model", "shard"}))
    return Recipe(steps, tuple(dict.fromkeys(methods)), options)


def _one_point(
    recipe: Recipe, found: Hypotheses, place: int, value: float, stored: list[ScanPoint]
) -> ScanPoint:
    return recipe.run(found.points[place], value, stored)


def _unwrapped(parcel: Parcel, *arguments: Any) -> ScanPoint:
    point: ScanPoint = parcel.task(*arguments)
    return point


def _stored(store: Store, key: str) -> list[ScanPoint]:
    """The results under this key, one for each version that the model has had."""
    blocks = takewhile(lambda rows: rows is not None, (store.get(key, n) for n in count()))
    found = [rows for rows in blocks if rows is not None]
    try:
        return list(map(unpacked, found))
    except (ValueError, TypeError, KeyError):
        raise store.damaged("a point cannot be read") from None


def _run(
    recipe: Recipe, found: Hypotheses, values: list[float], pool: Executor, store: Store | None
) -> tuple[ScanPoint, ...]:
    parcel, running = Parcel(partial(_one_point, recipe, found)), {}
    advice, progress = "" if store else "With a store, a scan can resume.", None
    try:
        for place, (hypothesis, value) in enumerate(zip(found.points, values, strict=True)):
            key = recipe.key(hypothesis, value) if store else ""
            stored = _stored(store, key) if store else []
            running[pool.submit(_unwrapped, parcel, place, value, stored)] = key, stored
        for future in as_completed(running):
            point, (key, stored) = future.result(), running[future]
            if store and not point.errors and point.origin not in [p.origin for p in stored]:
                store.put(key, len(stored), point.packed())
            if progress:
                progress.advance(1)
            else:  # The first point also loads the kernels, so it says nothing of the pace.
                progress = Progress("points", advice)
                progress.planned = len(values) - 1
        return tuple(future.result() for future in running)
    finally:
        if progress:
            progress.close()
        for future in running:
            future.cancel()


def _require_some_result(points: tuple[ScanPoint, ...]) -> None:
    if not any(p.limits or p.cls or p.z or p.log_bayes_factor or not p.errors for p in points):
        first = points[0]
        kind = InputError if first.bad_input else InferenceError
        reason = list(first.errors.values())[-1]
        raise kind(f"No point of the scan has a result. At {first.name}: {reason}")


def _warnings(points: tuple[ScanPoint, ...]) -> tuple[str, ...]:
    """Each warning once, with the points that it is about."""
    places = defaultdict(list)
    for point in points:
        for warning in point.warnings:
            places[warning].append(point.name)
        if point.errors:
            places["A result is missing; the point's errors say why."].append(point.name)

    def where(names: list[str]) -> str:
        more = f" and {len(names) - _SHOWN_POINTS} more" * (len(names) > _SHOWN_POINTS)
        return f"At {'; '.join(names[:_SHOWN_POINTS])}{more}: " * (len(names) < len(points))

    warnings = [where(names) + warning for warning, names in places.items()]
    origins = [point.origin for point in points if point.origin]
    if len(origins) > 1 and all(origins[0].same_model(origin) for origin in origins):
        warnings.append(
            "The model is the same at every point. Does it depend on the scan's values?"
        )
    return tuple(warnings)


def _with_exclusions(result: Scan) -> Scan:
    values, places = np.array([point.value for point in result.points]), result.coordinates
    margins = {m: limit_margins(result.limits(m), values) for m in result.limit_methods}
    if any(point.cls for point in result.points):
        margins[TEST] = cls_margins([point.cls for point in result.points], result.cl)
    if not (margins and result.axes):
        return result
    distinct = len(np.unique(places, axis=0)) == len(places)
    if not (
        distinct and (len(result.axes) == 1 or (len(result.axes) == 2 and spans_a_plane(places)))
    ):
        note = (
            "There are no excluded ranges or contours, since the points are not a line or a plane "
            f"in {', '.join(result.axes)}. Choose the points with only, and the labels with axes."
        )
        return replace(result, warnings=(*result.warnings, note))
    return replace(result, excluded={name: exclusion(places, m) for name, m in margins.items()})
