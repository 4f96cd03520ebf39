"""Finds the columns that must have pandas' own type for categories, when a booster ends a pipeline.

The booster knows only what the steps before it gave. They may pass categories on, or make them from plain
values, so made-up rows are sent through them.
"""

import importlib
import itertools
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from mms.instance.runtimes.tabular import Features, has_text
from mms.tensors.tables import folded

BOOSTERS = {"xgboost": "mms.instance.runtimes.xgboost", "lightgbm": "mms.instance.runtimes.lightgbm"}

_MAX_TRIALS = 100

Values = dict[str, Sequence[Any]]


def package_of(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0]


def split(estimator: Any) -> tuple[list[Any], Any]:
    """The steps that transform the input, and the estimator that gets their result."""
    steps, last = [], getattr(estimator, "best_estimator_", estimator)
    while hasattr(last, "steps"):
        steps += [step for _, step in last.steps[:-1] if hasattr(step, "transform")]
        last = getattr(last.steps[-1][1], "best_estimator_", last.steps[-1][1])
    return steps, last


def find(estimator: Any, names: list[str], encoded: Mapping[str, Any]) -> tuple[Values, Values]:
    """The columns that need the type, and those that a step converts, each with the booster's categories.

    `encoded` has the values that the steps' encoders know, or None for free text.
    """
    steps, last = split(estimator)
    if not (module := BOOSTERS.get(package_of(last))):
        return {}, {}
    inner: Features = importlib.import_module(module).features_of(last)
    texts = [name for name, known in encoded.items() if known is None or has_text(known)]
    places = _places(inner, names, texts)
    known = {name: inner.categories[inner.names[place]] for name, place in places.items()}
    if not (steps and known):
        return known, {}
    others = {name: ["a"] if (each := encoded.get(name, [1.0])) is None else each for name in names}

    def reached(typed: Collection[str], plain: Collection[str] = ()) -> set[str] | None:
        found = _categorical_places(steps, others | {name: known[name] for name in (*typed, *plain)}, typed)
        return None if found is None else {name for name, place in places.items() if place in found}

    trials = itertools.islice(_subsets(list(known)), _MAX_TRIALS)
    typed = next((set(each) for each in trials if reached(each) == known.keys()), None)
    if typed is None:  # The steps refuse made-up rows. The type changes no value, so it is the safe guess.
        return known, {}
    plain: set[str] = set()
    for name in known:
        if reached(typed - {name}, plain | {name}) == known.keys():
            typed, plain = typed - {name}, plain | {name}
    return {name: known[name] for name in typed}, {name: known[name] for name in plain}


def _places(inner: Features, names: list[str], texts: Collection[str]) -> dict[str, int]:
    """For each column that may be a source of the booster's categories, the place of those."""
    own, places = {folded(name): name for name in names}, {}
    # A ColumnTransformer puts the name of its part before a column's.
    sources = [own.get(folded(each)) or own.get(folded(each.partition("__")[2])) for each in inner.names]
    for place, source in enumerate(sources):
        if not source and len(sources) == len(names) and names[place] not in sources:
            source = names[place]  # A step has renamed it.
        if source and source not in texts and inner.names[place] in inner.categories:
            places[source] = place
    return places


def _subsets(names: list[str]) -> Iterator[Sequence[str]]:
    """All and none are the likeliest, so they come first."""
    for size in (len(names), 0, *range(len(names) - 1, 0, -1)):
        yield from itertools.combinations(names, size)


def _categorical_places(steps: list[Any], values: Values, typed: Collection[str]) -> set[int] | None:
    """Where the steps give categories for columns of these values. The result is None if one refuses."""
    import pandas as pd

    rows = max(map(len, values.values()))
    columns = {name: list(itertools.islice(itertools.cycle(each), rows)) for name, each in values.items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            frame = pd.DataFrame(columns).astype(dict.fromkeys(typed, "category"))
            for step in steps:
                frame = step.transform(frame)
        return {place for place, dtype in enumerate(frame.dtypes) if dtype == "category"}
    except Exception:
        return None
