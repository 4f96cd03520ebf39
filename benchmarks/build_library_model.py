"""`python -m benchmarks.build_library_model NAME FOLDER` saves a model, and a sample with its answer."""

import sys
from pathlib import Path

import joblib
import numpy as np

from benchmarks.served import work

_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def build(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = np.random.default_rng(0).normal(size=(500, 10)).astype(np.float32)
    x, targets = rows[0], rows[:, 0] * rows[:, 1] + rows[:, 2] + 5
    if name == "forest":
        from sklearn.ensemble import RandomForestRegressor

        forest = RandomForestRegressor(50, max_depth=6, random_state=0)
        joblib.dump(forest.fit(rows, targets), folder / "model.joblib")
    elif name == "booster":
        from xgboost import XGBRegressor

        XGBRegressor(n_estimators=50, max_depth=4).fit(rows, targets).save_model(folder / "model.ubj")
    elif name == "network":
        from torch import jit, nn

        network = nn.Sequential(nn.Linear(10, 64), nn.ReLU(), nn.Linear(64, 1), nn.Flatten(0))
        jit.script(network).save(folder / "model.pt")
    else:
        from huggingface_hub import snapshot_download

        files = ["config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt"]
        snapshot_download(_DISTILBERT, local_dir=folder / "model", allow_patterns=files)
        x = np.array(list(b"The parcel came a day early, and nothing was broken."), np.float32)
    np.savez(folder / "sample.npz", x=x, y=work.load(str(folder))(x.tolist()))


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
