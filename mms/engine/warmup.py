"""Replays a version's recorded requests, so that its first callers do not pay for lazy set-up."""

import struct
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
from google.protobuf.message import DecodeError

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.protocols.tf_serving import examples, grpc
from mms.protocols.tf_serving.protos import prediction_log_pb2
from mms.tensors.model_set import Servable

FILE = "assets.extra/tf_serving_warmup_requests"
MAX_RECORDS = 1000

# A TFRecord is a length, its checksum, the data and their checksum.
_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")


def warm_up(servable: Servable, folder: str, iterations: int) -> None:
    """Replay the folder's warm-up file, if it has one. Raises StatusError if the file or a request is bad."""
    path = Path(folder, FILE)
    if not path.exists():
        return
    try:
        for number, record in enumerate(_records(path.read_bytes())):
            if number == MAX_RECORDS:
                raise InvalidArgument(f"Number of warmup records exceeds the maximum ({MAX_RECORDS})")
            log = prediction_log_pb2.PredictionLog.FromString(record)
            for _ in range(max(iterations, 1)):
                _replay(servable, log)
    except DecodeError:
        raise InvalidArgument(f"Warm-up from {path} failed: a record is not a PredictionLog") from None
    except StatusError as error:
        raise StatusError(error.code, f"Warm-up from {path} failed: {error}") from None


def _replay(servable: Servable, log: prediction_log_pb2.PredictionLog) -> None:
    match log.WhichOneof("log_type"):
        case "predict_log":
            grpc.predict(servable, log.predict_log.request, None, as_content=True)
        case "classify_log":
            examples.classify(servable, log.classify_log.request, None)
        case "regress_log":
            examples.regress(servable, log.regress_log.request, None)
        case "multi_inference_log":
            examples.multi_inference(servable, log.multi_inference_log.request, None)
        case other:
            raise StatusError(Code.UNIMPLEMENTED, f"Unsupported log_type for warmup: {other}")


def _records(content: bytes) -> Iterator[bytes]:
    offset = 0
    while offset < len(content):
        try:
            length, length_sum = _HEADER.unpack_from(content, offset)
            start = offset + _HEADER.size
            record = content[start : start + length]
            (record_sum,) = _FOOTER.unpack_from(content, start + len(record))
            intact = (length_sum, record_sum) == (_checksum(content[offset : offset + 8]), _checksum(record))
        except struct.error:
            intact = False
        if not intact:
            raise StatusError(
                Code.DATA_LOSS, f"corrupted record at {offset}; it must be an uncompressed TFRecord file"
            )
        yield record
        offset = start + length + _FOOTER.size


def _checksum(data: bytes) -> int:
    """CRC-32C, rotated and offset as the format demands."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
