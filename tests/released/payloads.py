"""Request bodies, each as (content type, bytes)."""

import io

import numpy as np
import urllib3

JSON, LINES, CSV, TEXT = "application/json", "application/jsonlines", "text/csv", "text/plain"
BYTES, NPY, NPZ = "application/octet-stream", "application/x-npy", "application/x-npz"
FORM = "application/x-www-form-urlencoded"
ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes"


def npy(values, dtype="float32"):
    np.save(file := io.BytesIO(), np.array(values, dtype))
    return NPY, file.getvalue()


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return NPZ, file.getvalue()


def multipart(**fields):
    """A field is text, or (content type, bytes) for a file."""
    parts = {
        name: each if isinstance(each, str) else ("upload", each[1], each[0]) for name, each in fields.items()
    }
    body, content_type = urllib3.encode_multipart_formdata(parts, boundary="boundary")
    return content_type, body


def send(server, path, payload, headers=None, method="POST"):
    content_type, body = payload
    data = body.encode() if isinstance(body, str) else body
    return server.request(method, path, data=data, headers={"Content-Type": content_type, **(headers or {})})
