"""KMeans and NMF refuse float64 once they have been fitted on float32."""

import copy
import re
from collections.abc import Callable
from typing import Any

_WRONG_PRECISION = re.compile(r"Buffer dtype mismatch|should have the same dtype")


def may_need_singles(estimator: Any) -> bool:
    estimator = getattr(estimator, "best_estimator_", estimator)
    if type(steps := getattr(estimator, "steps", None)) is list:
        return any(may_need_singles(each[1]) for each in steps if type(each) is tuple)
    fitted = (getattr(estimator, name, None) for name in ("cluster_centers_", "components_"))
    return any(getattr(each, "dtype", None) == "float32" for each in fitted)


def method_of(estimator: Any, name: str) -> Callable[[Any], Any]:
    """It rounds its table only if the estimator refuses it, because an earlier step may need every digit."""
    method: Callable[[Any], Any] = getattr(estimator, name)

    def with_either_precision(table: Any) -> Any:
        try:
            return method(copy.copy(table))  # A step may write to it.
        except (ValueError, TypeError) as error:
            if not (_WRONG_PRECISION.search(str(error)) and hasattr(table, "astype")):
                raise
        return method(table.astype("float32"))

    return with_either_precision if may_need_singles(estimator) else method
