"""Runs in the clients' environment. It takes `body` or a route to time, the address, a model and its sample.

To time a route, it reads a number of seconds from each line, and prints the median milliseconds.
"""

import io
import statistics
import sys
import time
from typing import Any

import numpy as np
import requests
from tritonclient import http as triton

mode, address, model, file = sys.argv[1:]
x, y = (np.load(file)[each] for each in "xy")
client, session = triton.InferenceServerClient(address), requests.Session()
session.trust_env = False
metadata = client.get_model_metadata(model)
tensor = triton.InferInput(metadata["inputs"][0]["name"], list(x.shape), "FP32")


def as_binary() -> Any:
    return client.infer(model, [tensor.set_data_from_numpy(x)]).as_numpy(metadata["outputs"][0]["name"])


def as_npy() -> Any:
    np.save(body := io.BytesIO(), x)
    headers = dict.fromkeys(["Content-Type", "Accept"], "application/x-npy")
    reply = session.post(f"http://{address}/models/{model}/invoke", body.getvalue(), headers=headers)
    return np.load(io.BytesIO(reply.content))


if mode == "body":
    sys.stdout.buffer.write(client.generate_request_body([tensor.set_data_from_numpy(x)])[0])
    sys.exit()
for line in sys.stdin:
    times, end = [], time.perf_counter() + int(line)
    while (start := time.perf_counter()) < end:
        result = as_npy() if mode == "npy" else as_binary()
        times.append(time.perf_counter() - start)
        np.testing.assert_allclose(result, y, atol=1e-4 * np.abs(y).max())
    print(statistics.median(times) * 1e3, flush=True)
