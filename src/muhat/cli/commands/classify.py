"""Train classifiers, check them, and turn their scores into a model."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import muhat
from muhat.cli.options import Decimal, Seed, methods, repeatable
from muhat.cli.output import Shown, compare
from muhat.cli.parsing import names, one_number_each, pairs
from muhat.core.errors import InferenceError, InputError

if TYPE_CHECKING:
    from muhat.classify.records import Classifier

Texts = list[str] | None
_METHODS = "bdt (the default), fisher, likelihood, tree, adaboost, perceptron or mlp."
_SIDES = "NAME=[DOWN,]UP"


def classify(
    events: Annotated[str, typer.Argument(help="CSV, Parquet or FILE.root:TREE.")],
    label: Annotated[str, typer.Option(help="The column of classes.")],
    signal: Annotated[str | None, typer.Option(help="The signal's class. Default: 1.")] = None,
    method: Annotated[Texts, methods(_METHODS)] = None,
    scores: Annotated[str | None, typer.Option(help="A column of ready scores to assess.")] = None,
    setting: Annotated[Texts, repeatable("Of the estimator.", "NAME=VALUE")] = None,
    weight: Annotated[str | None, typer.Option(help="The column of weights.")] = None,
    variables: Annotated[Texts, repeatable("Default: all other columns.", "A,B,...")] = None,
    ignore: Annotated[Texts, repeatable("Columns not to train on.", "A,B,...")] = None,
    event: Annotated[str | None, typer.Option(help="The column that identifies events.")] = None,
    yields: Annotated[Texts, repeatable("Rescale a class.", "CLASS=EVENTS", "--yield")] = None,
    folds: Annotated[int, typer.Option(help="Each is scored by a model of the others.")] = 5,
    data: Annotated[str | None, typer.Option(help="Observed events, to check and to bin.")] = None,
    save: Annotated[Path | None, typer.Option(help="Write the binned model to this .json.")] = None,
    varied_weight: Annotated[Texts, repeatable("A systematic's columns.", _SIDES)] = None,
    varied_sample: Annotated[Texts, repeatable("A systematic's files.", _SIDES)] = None,
    rate: Annotated[Texts, repeatable("A relative error.", "NAME[:CLASS]=ERROR")] = None,
    min_events: Annotated[float, typer.Option(help="Simulated background in each bin.")] = 25.0,
    max_bins: Annotated[int, typer.Option(help="Of the model.")] = 10,
    decimal: Decimal = None,
    output: Annotated[Path | None, typer.Option(help="A CSV file of out-of-fold scores.")] = None,
    seed: Seed = None,
) -> Shown:
    """Train and check a classifier, and bin its scores."""
    from muhat.classify.analysis import analysis
    from muhat.formats.column_output import require_output, write_columns
    from muhat.toys.seeds import chosen_seed

    chosen = [*(method or []), *(["scores"] if scores else [])] or ["bdt"]
    weights, samples = _sides(varied_weight), _sides(varied_sample)
    require_output(output, events, data, *(file for files in samples.values() for file in files))
    if save and (len(chosen) > 1 or save.suffix.lower() != ".json"):
        raise InputError("--save takes one method, and a name that ends in .json.")
    if (weights or samples or rate) and not save:
        raise InputError("Systematics go into the model, so they need --save.")
    spare = [
        *(column for pair in weights.values() for column in pair),
        *([scores] if scores else []),
    ]
    options: dict[str, Any] = {
        "label": label, "signal": signal, "weight": weight, "event": event, "folds": folds,
        "ignore": names(ignore) + spare, "yields": one_number_each(yields), "decimal": decimal,
        "seed": chosen_seed(seed),
    }  # fmt: skip
    settings, rates, columns = _settings(setting), _rates(rate), {}

    def compute(method: str) -> "Classifier":
        own: dict[str, Any] = {"variables": names(variables) or None, "settings": settings}
        if method == "scores":
            own = {"variables": scores or own["variables"]}
        classifier = muhat.train_classifier(events, method=method, **own, **options)
        agreement, binning, notes = None, None, []
        try:
            agreement = muhat.compare_with_data(classifier, data) if data else None
        except InferenceError as error:
            notes.append(str(error))
        if save:
            binning = muhat.model_from_scores(
                classifier, data=data, varied_weights=weights, varied_samples=samples,
                rates=rates, min_events=min_events, max_bins=max_bins,
            )  # fmt: skip
            muhat.save(binning.model, save)
        if output:
            columns.update(classifier.columns())
            write_columns(output, columns)
        return analysis(classifier, agreement, binning, *notes)

    return compare(chosen, compute)


def _sides(texts: Texts) -> dict[str, list[str]]:
    return {name: names([value]) for name, value in pairs(texts, _SIDES).items()}


def _settings(texts: Texts) -> dict[str, Any]:
    settings: dict[str, Any] = pairs(texts, "NAME=VALUE")
    for name, text in settings.items():
        with suppress(ValueError):
            settings[name] = json.loads(text.lower().replace("none", "null"))
    return settings


def _rates(texts: Texts) -> dict[str, Any]:
    rates: dict[str, Any] = {}
    for key, error in one_number_each(texts).items():
        name, _, kind = key.partition(":")
        if name in rates and not (kind and isinstance(rates[name], dict)):
            raise InputError(f"The rate {name!r} acts either on all classes or on named ones.")
        rates[name] = rates.get(name, {}) | {kind: error} if kind else error
    return rates
