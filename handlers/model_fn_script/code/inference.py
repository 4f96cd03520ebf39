"""A script for SageMaker's scikit-learn container. Save the estimator beside code/ as model.joblib.

The default `input_fn` and `output_fn` read and write JSON, CSV and .npy.
"""

from pathlib import Path
from typing import Any

import joblib


def model_fn(model_dir: str) -> Any:
    return joblib.load(Path(model_dir, "model.joblib"))


def predict_fn(rows: Any, model: Any) -> Any:
    return model.predict_proba(rows)
