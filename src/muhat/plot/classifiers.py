"""Classifiers: their curves, ranking and checks, and the bins chosen for their scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from muhat.core.errors import InputError
from muhat.plot.drawing import draws
from muhat.plot.stacks import count_errors, draw_points
from muhat.plot.style import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    as_typed,
    guide,
    legend,
    line_colours,
    name_ticks,
    panels,
    resize,
    resize_for_rows,
    with_lower_panel,
)

if TYPE_CHECKING:
    from muhat.classify.records import Classifier
    from muhat.classify.shapes import ShapeTest

_MOST_ROWS, _MOST_PANELS = 30, 12


def _class_label(index: int, name: str) -> str:
    return f"{'Background' if index else 'Signal'} ({as_typed(name, 24)})"


def _present(part: Any, missing: str) -> Any:
    if not part:
        raise InputError(f"There is nothing to plot: {missing}.")
    return part


@draws("Classifier", "ClassifierComparison", kind="roc", overlays=True)
def roc(results: Sequence[Any], ax: Axes, *, log: bool = False) -> None:
    classifiers = [one for result in results for one in getattr(result, "classifiers", [result])]
    for classifier, colour in zip(classifiers, line_colours(), strict=False):
        x, y = (
            np.append(e, 0)
            for e in (classifier.curves.efficiency, classifier.curves.background_efficiency)
        )
        label = f"{as_typed(classifier.method, 24)} ({classifier.auc:.3f})"
        ax.plot(x, np.where(y > 0, y, np.nan) if log else 1 - y, color=colour, label=label)
    scale = {"yscale": "log"} if log else {"ylim": (0, 1.02)}
    ylabel = "Background efficiency" if log else "Background rejection, 1 − efficiency"
    ax.set(
        xlabel="Signal efficiency", ylabel=ylabel, xlim=(0, 1), title="Out of fold (AUC)", **scale
    )
    legend(ax)


@draws("Classifier", kind="cuts")
def cuts(classifier: "Classifier", ax: Axes) -> None:
    upper, lower = with_lower_panel(ax)
    curves = classifier.curves
    upper.plot(curves.cut, curves.efficiency, color=RED, label="Signal efficiency")
    upper.plot(curves.cut, curves.background_efficiency, color=BLUE, label="Background efficiency")
    upper.plot(curves.cut, curves.purity, color="black", linestyle="--", label="Purity")
    upper.set(ylabel="Fraction", ylim=(0, 1.05))
    lower.plot(curves.cut, curves.significance, color="black")
    lower.set(xlabel="Cut on the score", ylabel="Z", ylim=(0, 1.15 * lower.get_ylim()[1]))
    if classifier.best_cut:
        for panel in (upper, lower):
            guide(panel, x=float(classifier.best_cut.cut))
    legend(upper)


@draws("Classifier", kind="scores")
def scores(classifier: "Classifier", ax: Axes) -> None:
    edges, events = np.histogram_bin_edges(classifier.scores, 40), classifier.events
    colours = (RED, BLUE, COLOURS[1], *COLOURS[3:])
    for k, name in enumerate(classifier.classes):
        rows = events.classes == k
        sums = np.histogram(classifier.scores[rows], edges, weights=events.weights[rows])[0]
        colour = colours[k % len(colours)]
        ax.stairs(
            sums / sums.sum(), edges, color=colour, linewidth=1.5, label=_class_label(k, name)
        )
    ax.set(xlabel="Out-of-fold score", ylabel="Share of the class")
    legend(ax)


@draws("Classifier", kind="variables")
def variables(classifier: "Classifier", ax: Axes) -> None:
    ranking = _present(classifier.ranking, "no variables were ranked")[:_MOST_ROWS]
    names = [item.variable for item in ranking]
    ax.barh(range(len(names)), [item.auc_loss for item in ranking], color=BLUE)
    name_ticks(ax, names)
    resize_for_rows(ax, names)
    ax.set(xlabel="AUC lost when the variable is shuffled")


@draws("Classifier", kind="rounds")
def rounds(classifier: "Classifier", ax: Axes) -> None:
    found = _present(classifier.rounds, f"{classifier.method} has no boosting rounds")
    ax.plot(found.rounds, found.train_auc, color=BLUE, linestyle="--", label="Training events")
    ax.plot(found.rounds, found.test_auc, color="black", label="Held-out events")
    ax.set(xlabel="Boosting rounds", ylabel="AUC", xlim=(0, None))
    legend(ax)


@draws("Classifier", kind="overtraining")
def overtraining(classifier: "Classifier", ax: Axes) -> None:
    tests = _present(classifier.overtraining, "nothing was trained")
    _shapes(ax, tests, "Score of class {}", "Training", "Held out")


@draws("Agreement", "ClassifierAnalysis", kind="agreement")
def agreement(result: Any, ax: Axes) -> None:
    tests = _present(getattr(result, "agreement", result), "no data were compared").tests
    _shapes(ax, tests, "{}", "Simulation", "Data")


@draws("ScoreModel", "ClassifierAnalysis", kind="bins")
def bins(result: Any, ax: Axes) -> None:
    found = _present(getattr(result, "binning", result), "no model was made")
    steps = np.arange(found.edges.size)
    _band(ax, found.background, found.background_error, "Background")
    ax.stairs(found.signal, steps, color=RED, linewidth=1.5, baseline=None, label="Signal")
    if found.observed is not None:
        draw_points(
            ax, steps[:-1] + 0.5, found.observed, count_errors(found.observed), label="Data"
        )
    _edge_ticks(ax, found.edges)
    ax.set(xlabel="Score", ylabel="Events", yscale="log")
    legend(ax)


def _band(ax: Axes, values: Any, errors: Any, label: str) -> None:
    steps = np.arange(len(values) + 1)
    ax.stairs(values, steps, color=BLUE, linewidth=1.5, baseline=None, label=label)
    ax.stairs(values + errors, steps, baseline=values - errors, fill=True, color=GREY, alpha=0.4)


def _edge_ticks(ax: Axes, edges: Any) -> None:
    """Bins drawn at equal widths, with as many digits as tell their edges apart."""
    spellings = ([f"{edge:.{digits}g}" for edge in edges] for digits in range(3, 10))
    texts = next((texts for texts in spellings if len(set(texts)) == len(set(edges))), edges)
    name_ticks(ax, list(texts), "x", rotation=60)
    ax.set(xlim=(0, len(edges) - 1))


def _shapes(ax: Axes, tests: Sequence["ShapeTest"], name: str, reference: str, tested: str) -> None:
    tests = tests[:_MOST_PANELS]
    columns = min(len(tests), 3)
    rows = -(-len(tests) // columns)
    grid = panels(ax, rows, columns)
    resize(ax, 4.4 * columns, 3.6 * rows + 0.4)
    for panel, test in zip(grid, tests, strict=False):
        _band(panel, test.shares[0], test.errors[0], reference)
        points = np.arange(test.dof + 1) + 0.5, test.shares[1], test.errors[1]
        panel.errorbar(*points, fmt="o", color="black", linewidth=1, label=tested)
        _edge_ticks(panel, test.edges)
        panel.set(xlabel=name.format(as_typed(test.name)), ylabel="Share", ylim=(0, None))
        panel.set_title(f"p = {test.p_value:.2g}" if test.dof else "Too few events")
    for panel in grid[len(tests) :]:
        panel.remove()
    legend(ax)
