"""Where each target's search starts, and words that it would take long to invent."""

import bz2
import gzip
import io
import lzma

import numpy as np

from mms.instance.conventions.djl import nd_list
from mms.ipc.frames import pack_head
from mms.protocols.open_inference.messages import message
from tests.fuzz.archives import packed_entries

WORDS = [
    *b"charset= charset*= *0= *1*= '' %00 %ff utf-7 utf-16 utf-8-sig idna header=present +2AA- q=".split(),
    *rb'NaN -NaN Inf -Infinity null true -0 1e999 1e-999 \ud800 \udc80 \u0000 "b64": [] {} sep='.split(),
    *b"9223372036854775808 18446744073709551616 -9223372036854775809".split(),
    *b"BOOL BYTES BF16 FP16 UINT64 base64 pd_json".split(),
    *b"<U1 |S0 |V4 <c8 <M8 >f8 \xef\xbb\xbf".split(),
    *b"../ /.. ./ // __MACOSX/ ._ C: GNU.sparse.size= GNU.sparse.map= path= size= hdrcharset= ustar".split(),
    *b"Host: Origin: Upgrade: Expect: Connection: chunked close 100-continue HTTP/1.0 http:// [::1]".split(),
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
_ENTRIES = [
    b"d m\nf m/1/saved_model.pb graph\ns m/2 1\nh m/copy m/1/saved_model.pb",
    b"s a/b ..\ns c a/b/..\nh d/e a/b\nf c/x text",
    b"f caf\xc3\xa9/" + b"n" * 120 + b" long\nf a 1\nf a 22\nd a",
]
_TAR = packed_entries(_ENTRIES[0])[0]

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
    "binary_tensors": [
        b'{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3],'
        b' "parameters": {"binary_data_size": 12}}],'
        b' "outputs": [{"name": "x", "parameters": {"classification": 2}}], "id": "a"}\0aaaabbbbcccc',
        b'{"inputs": [{"name": "b", "datatype": "BYTES", "shape": [1],'
        b' "parameters": {"binary_data_size": 5}},'
        b' {"name": "a", "datatype": "INT8", "shape": [1], "data": [[1]]}],'
        b' "parameters": {"binary_data_output": true, "content_type": "pd"}}\0\1\0\0\0a',
        b"\0aaaabbbb",
    ],
    "infer_message": [
        message("ModelInferRequest")(
            model_name="m", inputs=[{"name": "x", "shape": [1], **each}], **raw
        ).SerializeToString()
        for each, raw in (
            ({"datatype": "BYTES"}, {"raw_input_contents": [b"\1\0\0\0a"]}),
            ({"datatype": "INT64", "contents": {"int64_contents": [1]}}, {}),
        )
    ],
    "nd_list": [nd_list.encode([np.ones((1, 2), np.float32), np.array(True)])],
    "accept": [b'text/csv;q=0.5, application/*;q="1", */*', b"application/x-npy; a*0=b; a*1*=utf-8''c"],
    "route": [b"/v1/models/a%2Fb/versions/01:predict", b"/v1/models/m/labels/stable/metadata"],
    "http": [
        b"GET /v1/models/m HTTP/1.1\r\nConnection: keep-alive\r\nExpect: 100-continue\r\n\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a\r\n{}\r\n0\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(_GZIP), _GZIP),
    ],
    "routes": [
        b'POST /models?url=a&initial_workers=1\n\n{"model_name": "m", "model_version": 1, "timeout": 1.5}',
        b"POST /models\nContent-Type: application/x-www-form-urlencoded; charset=latin-1\nurl=a&model_name=m",
        b"GET /models?limit=2&next_page_token=3\nAccept: application/json",
        b'PUT /models/m/1?min_worker=2&timeout=-1\nOrigin: http://a\n{"default_version": "2"}',
        b"DELETE /models/m/all\nHost: localhost:80",
        b'POST /jobs?dryRun=true\n\n{"model": "m", "config": {}, "item_list": {"items": [1]}}',
        b'POST /jobs\n\n{"model": "m", "sqs_url": "q", "delimited_files": {"paths": ["a"], "includes": []}}',
        b"GET /jobs?jobID=a&limit=1",
        b'POST /workflows?model_name=w\n\n{"workflow": {"out": ["m", "in"]}}',
        b"POST /workflows\nContent-Type: text/yaml\nworkflow: {}",
        b'POST /workflows/w/feedback\n\n{"id": "a", "label": 1}',
        b"POST /invocations?model_name=m&model_version=1\nX-Request-Id: a\n1",
        b"POST /endpoints/e/invocations\nX-Amzn-SageMaker-Target-Model: m.tar.gz\n1",
        b"POST /v1/models/m/versions/1:predict\n\n{}",
        *(b"GET /" + each for each in b"ping?verbose=true logs?model=m&after=1 ui/main.js metrics".split()),
    ],
    "archive": [
        *(packed for each in _ENTRIES for packed in packed_entries(each)),
        *(gzip.compress(_TAR, mtime=0), bz2.compress(_TAR), lzma.compress(_TAR, preset=0)),
    ],
    "archive_entries": _ENTRIES,
}
SEEDS["connection"] = [
    *SEEDS["http"],
    b"\r\n".join(SEEDS["http"]),
    b"GET http://h:1/a%20b?c HTTP/1.0\r\nHost: i\r\nA_b: 1\r\nConnection: keep-alive\r\n\r\n" * 2,
    b"PUT / HTTP/1.1\r\nUpgrade: h2c\r\nConnection: upgrade\r\nContent-Length: 1\r\n\r\na",
]
