"""Tells which floats a fitted scikit-learn estimator takes."""

from typing import Any


def needs_singles(estimator: Any) -> bool:
    """KMeans and NMF refuse float64 once they have been fitted on float32."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if type(steps := getattr(estimator, "steps", None)) is list:
        return any(needs_singles(each[1]) for each in steps if type(each) is tuple)
    fitted = (getattr(estimator, name, None) for name in ("cluster_centers_", "components_"))
    return any(getattr(each, "dtype", None) == "float32" for each in fitted)
