"""Finds out from a fitted estimator's steps which columns it takes, and of which kinds."""

from collections.abc import Iterator
from typing import Any

from mms.core.signature import TABLE_INPUT
from mms.instance.runtimes import sklearn_categories
from mms.instance.runtimes.tabular import Features, has_text


def features_of(estimator: Any) -> Features:
    """Only the fitted steps show which columns are text, and that decides how `01234` is read."""
    if hasattr(first := _first_step(estimator), "separator") and hasattr(first, "feature_names_"):
        return _of_records(first)
    fitted_on = names = [str(each) for each in getattr(estimator, "feature_names_in_", ())]
    width = int(getattr(estimator, "n_features_in_", -1))
    labels = names or [f"x{place}" for place in range(width)]
    encoded = [each for each in _encoded_columns(estimator, labels or [TABLE_INPUT]) if each[0]]
    kinds = {name: known for name, known in encoded if known is None or has_text(known)}
    found = sklearn_categories.find(estimator, names, dict(encoded) | kinds)
    categories, kinds = found.typed, kinds | found.texts
    if unused := _unused_columns(first, names):  # The model was fitted beside them, but does not need them.
        labels = names = [each for each in names if each not in unused]
        width = len(names)
    return Features(
        (labels or [TABLE_INPUT]) if kinds else names,
        width,
        text=[*kinds, *(name for name, known in categories.items() if has_text(known))],
        free_text=[name for name, known in kinds.items() if known is None],
        categories=categories,
        needs_frame=bool(names),
        fitted={name: known for name, known in kinds.items() if known is not None},
        with_unused=fitted_on if unused else (),
        strict_categories=found.strict,
    )


def _first_step(estimator: Any) -> Any:
    first = getattr(estimator, "best_estimator_", estimator)
    while hasattr(first, "steps"):
        first = first.steps[0][1]
    return first


def _of_records(vectorizer: Any) -> Features:
    """A DictVectorizer has a feature `KEY` for a number, and `KEY=VALUE` for each text."""
    values: dict[str, list[str]] = {}
    for feature in vectorizer.feature_names_:
        key, is_text, value = str(feature).partition(vectorizer.separator)
        values.setdefault(key, []).extend([value] if is_text else [])
    fitted = {key: known for key, known in values.items() if known}
    return Features(list(values), len(values), text=fitted, fitted=fitted, needs_records=True)


def _unused_columns(first: Any, columns: list[str]) -> list[str]:
    if not hasattr(first, "transformers_"):
        return []
    read = (
        first._transformer_to_input_indices[name] for name, each, _ in first.transformers_ if each != "drop"
    )
    used = {place for places in read for place in places}
    return [name for place, name in enumerate(columns) if place not in used]


def _encoded_columns(step: Any, columns: list[str]) -> Iterator[tuple[str, Any]]:
    """Each column that the step encodes, with its categories, or None for free text.

    A column that an earlier step has computed has an empty name.
    """
    step = getattr(step, "best_estimator_", step)
    if hasattr(step, "steps"):
        for _, each in step.steps:
            yield from _encoded_columns(each, columns)
            if not any(columns := _columns_after(each, columns)):
                return
    elif hasattr(step, "transformers_"):
        for name, each, _ in step.transformers_:
            places = step._transformer_to_input_indices.get(name, ())
            yield from _encoded_columns(each, [columns[place] for place in places])
    elif hasattr(step, "transformer_list") or hasattr(step, "named_estimators_"):
        inner = getattr(step, "transformer_list", None) or step.named_estimators_.items()
        yield from (found for _, each in inner for found in _encoded_columns(each, columns))
    elif hasattr(step, "calibrated_classifiers_"):
        yield from _encoded_columns(step.calibrated_classifiers_[0].estimator, columns)
    elif hasattr(step, "build_analyzer"):
        yield from ((name, None) for name in columns)
    elif hasattr(step, "_preprocessor"):  # Histogram boosting encodes its categories with this.
        yield from _encoded_columns(step._preprocessor, columns)
    elif len(known := getattr(step, "categories_", ())) == len(columns):
        yield from zip(columns, known, strict=True)
    else:  # A wrapper, such as MultiOutputRegressor, gives its input to the pipeline in it.
        held = (
            each[0] if type(each) is list and each else each
            for each in getattr(step, "__dict__", {}).values()
        )
        for each in held:
            if hasattr(each, "steps") and getattr(each, "n_features_in_", 0) == len(columns):
                yield from _encoded_columns(each, columns)


def _columns_after(step: Any, columns: list[str]) -> list[str]:
    """The columns that the next step sees. An imputer keeps them all, and an encoder none."""
    if hasattr(step, "transformers_"):
        after = [""] * max(each.stop for each in step.output_indices_.values())
        for name, each, _ in step.transformers_:
            given = [columns[place] for place in step._transformer_to_input_indices.get(name, ())]
            span = step.output_indices_[name]
            if len(kept := _columns_after(each, given)) == span.stop - span.start:
                after[span] = kept
        return after
    try:
        return columns if len(step.get_feature_names_out()) == len(columns) else []
    except (AttributeError, ValueError):
        return columns
