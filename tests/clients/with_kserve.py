"""Run by test_clients.py in the clients' environment. Arguments: the URL and the gRPC address."""

import asyncio
import sys

import httpx
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

url, address = sys.argv[1:]
ROWS = np.array([[1, 2, 3]], np.float32)


def request(rows=ROWS, binary=None):
    given = InferInput("input-0", list(rows.shape), "FP32", rows.ravel().tolist())
    if binary is not None:
        given.set_data_from_numpy(rows, binary_data=binary)
    return InferRequest("iris", [given], request_id="a")


async def main():
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as rest, InferenceGRPCClient(address) as rpc:
        assert await rest.is_server_live(url)
        assert await rest.is_server_ready(url)
        assert await rest.is_model_ready(url, "iris")
        assert await rpc.is_model_ready("iris")
        for binary in (None, False, True):
            for reply in (
                await rest.infer(url, request(binary=binary), "iris"),
                await rpc.infer(request(binary=binary)),
            ):
                assert (reply.model_name, reply.id) == ("iris", "a")
                assert reply.outputs[0].as_numpy().tolist() == ROWS.tolist()
        try:
            await rest.infer(url, request(ROWS[:, :2]), "iris")
        except httpx.HTTPStatusError as error:
            message = str(error)
        assert "expects the shape" in message
    async with InferenceRESTClient() as first_version:
        reply = await first_version.infer(url, {"instances": ROWS.tolist()}, "iris")
        assert reply == {"predictions": ROWS.tolist()}


asyncio.run(main())
