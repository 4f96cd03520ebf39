"""Where each target's search starts, and words that it would take long to invent."""

import gzip
import io

import numpy as np

from mms.ipc.frames import pack_head

WORDS = [
    *b"charset= charset*= *0= *1*= '' %00 %ff utf-7 utf-16 utf-8-sig idna header=present +2AA- q=".split(),
    *rb'NaN -NaN Inf -Infinity null true -0 1e999 1e-999 \ud800 \udc80 \u0000 "b64": [] {} sep='.split(),
    *b"9223372036854775808 18446744073709551616 -9223372036854775809".split(),
    *b"<U1 |S0 |V4 <c8 <M8 >f8 \xef\xbb\xbf".split(),
]


def _saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def _form(*parts):
    head = b"--B\r\nContent-Disposition: form-data; name=%b\r\n\r\n%b\r\n"
    return b"boundary=B\n" + b"".join(head % part for part in parts) + b"--B--\r\n"


_NPY = _saved(np.save, np.ones((1, 3), np.float32))
_GZIP = gzip.compress(b"{}", mtime=0)

SEEDS = {
    "frame": [pack_head({"ticket": 1, "headers": {"a": "b"}}, 3) + b"abc" + pack_head({})],
    "tensor_json": [
        b'{"instances": [[1, 2.5, -3e2], [4, 5, 6]]}',
        b'{"inputs": {"x": [0, 9007199254740993]}, "signature_name": "s"}',
        b'{"instances": [{"a": 1, "b": "\\u00e9"}, {"a": NaN, "b": {"b64": "YQ=="}}]}',
        b'{"instances": [{"x": [1, 2]}, {"x": [3, 4]}]}',
        b'{"inputs": true, "inputs": [Inf]} more',
    ],
    "json_lines": [
        b"\n[1, 2, 3]\n[4, 5, 6]\n",
        b'\n{"instances": [1]}\n{"instances": [2.5]}',
        b'charset=latin-1\n{"a": 1, "b": "\xe9"}, "text"',
        b"\n" + "[[1], [2]]".encode("utf-16"),
    ],
    "csv": [
        b"\n1,2.5,3e2\r\n4,nan,6\r\n",
        b'header=present\na,b\n1,"x ""y"""\n',
        b"\nsep=;\n1,5;2;1.000\n",
        b"charset=cp1252\nx\ttrue\n\xe9\t0\n",
    ],
    "arrays": [
        b"\n" + _NPY,
        b"\n" + _saved(np.save, np.array(["a", "bc"])),
        b"\n" + _saved(np.savez, a=[1], b=[b"x"]),
        b"\n" + _saved(np.savez_compressed, x=[True]),
    ],
    "multipart": [
        _form((b'"x"; filename="x.npy"', _NPY)),
        _form((b"a", b"1"), (b"a", b"[2]"), (b"b\r\nContent-Type: text/plain; charset=latin-1", b"\xe9")),
    ],
    "url_encoded": [b"\na=1&a=%5B2%5D&b=x+y", b"\nx=1,2,3&x=4,5,6", b'\n{"instances": [1]}'],
    "accept": [b'text/csv;q=0.5, application/*;q="1", */*', b"application/x-npy; a*0=b; a*1*=utf-8''c"],
    "route": [b"/v1/models/a%2Fb/versions/01:predict", b"/v1/models/m/labels/stable/metadata"],
    "http": [
        b"GET /v1/models/m HTTP/1.1\r\nConnection: keep-alive\r\nExpect: 100-continue\r\n\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a\r\n{}\r\n0\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(_GZIP), _GZIP),
    ],
}
