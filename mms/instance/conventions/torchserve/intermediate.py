"""The socket to which `send_intermediate_predict_response` writes, however a handler has imported it."""

import io

from mms.instance import responses
from mms.instance.conventions.mms_handle.batch import LiveContext
from mms.ipc.messages import Response
from mms.service import PredictionException


class IntermediateResponses:
    def __init__(self, context: LiveContext) -> None:
        self._context = context

    def sendall(self, data: bytes) -> None:
        """`data` is one frame of TorchServe's protocol, with a chunk for each request that it names."""
        frame, batch = _Frame(data), self._context.batch
        code, message = frame.number(), frame.text()
        if code != 200:
            raise PredictionException(message, code)
        requests = dict(zip(batch.ids.values(), batch.requests, strict=True))
        while (length := frame.number()) >= 0:
            request_id, content_type, status, _ = (
                frame.read(length).decode(),
                frame.text(),
                frame.number(),
                frame.text(),
            )
            headers = {frame.text(): frame.text() for _ in range(frame.number())}
            part = Response(frame.read(frame.number()), content_type or None)
            responses.set_head(part, status, headers)
            if send := requests[request_id].send_part:
                send(part)


class _Frame(io.BytesIO):
    def number(self) -> int:
        return int.from_bytes(self.read(4), signed=True)

    def text(self) -> str:
        return self.read(self.number()).decode()
