"""Full-size models, each against its own framework.

`make test` leaves these out, because one takes most of a minute to export and the other is downloaded.
"""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

pytestmark = pytest.mark.heavy


def test_resnet50_equals_tensorflow(server, resnet50):
    server.load("resnet", resnet50)
    predictions = server.predict("resnet", np.load(resnet50 / "input.npy").tolist())
    np.testing.assert_allclose(predictions, np.load(resnet50 / "output.npy"), rtol=1e-4, atol=1e-8)


def test_minilm_matches_onnx_runtime_called_directly(server):
    file = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = np.array([[101, 7592, 2088, 102, 0], [101, 2023, 2003, 2204, 102]])
    inputs = {"input_ids": tokens, "attention_mask": np.sign(tokens), "token_type_ids": 0 * tokens}
    (expected,) = onnxruntime.InferenceSession(file).run(None, inputs)
    server.load("minilm", file.parents[1], batch_size=4)
    rows = [{name: tensor[row].tolist() for name, tensor in inputs.items()} for row in range(2)]
    assert expected.shape == (2, 5, 384)
    np.testing.assert_allclose(server.predict("minilm", rows), expected, atol=1e-5)
