"""Finds the columns that must have pandas' own type for categories, when a booster ends a pipeline.

The booster knows only what the steps before it gave. They may pass categories on, or make them from plain
values, so made-up rows are sent through them.
"""

import importlib
import itertools
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mms.instance.runtimes.tabular import Features, has_text
from mms.tensors.tables import folded

BOOSTERS = {"xgboost": "mms.instance.runtimes.xgboost", "lightgbm": "mms.instance.runtimes.lightgbm"}

_MAX_TRIALS = 100
_FOREIGN_TEXT = " Not_a-Category "  # Any step that tidies text changes this.

Values = dict[str, list[Any]]


@dataclass
class Categories:
    """Each column leads to the booster's categories. One that is absent here is a plain number."""

    typed: Values = field(default_factory=dict)  # These need pandas' own type.
    texts: Values = field(default_factory=dict)  # A step makes the categories from plain text.
    strict: set[str] = field(default_factory=set)  # A step might change an unknown value in these.


def package_of(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0]


def find(estimator: Any, names: list[str], encoded: Mapping[str, Any]) -> Categories:
    """`encoded` has the values that the steps' encoders know, or None for free text."""
    steps, last = _split(estimator)
    if not (module := BOOSTERS.get(package_of(last))):
        return Categories()
    inner: Features = importlib.import_module(module).features_of(last)
    texts = [name for name, known in encoded.items() if known is None or has_text(known)]
    places = _places(inner, names, texts)
    known = {name: list(inner.categories[inner.names[place]]) for name, place in places.items()}
    if not (steps and known):
        return Categories(known)
    numbers = {name: ["a"] if (each := encoded.get(name, [1.0])) is None else each for name in names}

    def run(values: Values, typed: Collection[str]) -> Values | None:
        return _categories_after(steps, numbers | values, typed, places)

    for chosen in itertools.islice(_subsets(list(known)), _MAX_TRIALS):
        if run(base := {name: known[name] for name in chosen}, chosen):
            break
    else:  # The steps refuse made-up rows.
        return Categories(known, strict=set(known))

    def passes_on(name: str, values: list[Any], typed: Collection[str]) -> bool:
        after = run({**base, name: values}, typed)
        return after is not None and after[name][: len(values)] == values

    found = Categories()
    for name, values in known.items():
        others = {each: known[each] for each in base if each != name}
        if passes_on(name, values + _foreign_to(values), [*others, name]):
            found.typed[name] = values
        elif has_text(values) and passes_on(name, values, others):
            found.texts[name] = values
        elif not run(others, others):
            found.typed[name] = values
            found.strict.add(name)
    return found


def _split(estimator: Any) -> tuple[list[Any], Any]:
    """The steps that transform the input, and the estimator that gets their result."""
    steps, last = [], getattr(estimator, "best_estimator_", estimator)
    while hasattr(last, "steps"):
        steps += [step for _, step in last.steps[:-1] if hasattr(step, "transform")]
        last = getattr(last.steps[-1][1], "best_estimator_", last.steps[-1][1])
    return steps, last


def _foreign_to(values: list[Any]) -> list[Any]:
    """A value of their kind that is none of them. Booleans have no such value."""
    if has_text(values):
        return [_FOREIGN_TEXT]
    return [max(values) + 1000] if values and {*map(type, values)} <= {int, float} else []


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


def _categories_after(
    steps: list[Any], values: Values, typed: Collection[str], places: dict[str, int]
) -> Values | None:
    """What the steps give at these places. The result is None if one refuses, or gives no categories."""
    import pandas as pd

    rows = max(map(len, values.values()))
    columns = {name: list(itertools.islice(itertools.cycle(each), rows)) for name, each in values.items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            frame = pd.DataFrame(columns).astype(dict.fromkeys(typed, "category"))
            for step in steps:
                frame = step.transform(frame)
        after = {name: frame.iloc[:, place] for name, place in places.items()}
    except Exception:
        return None
    are_categories = all(each.dtype == "category" for each in after.values())
    return {name: each.tolist() for name, each in after.items()} if are_categories else None
