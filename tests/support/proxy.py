"""Stands before a mock of AWS, and fails as the real service is documented to."""

import http.server
import threading

import pytest
import requests


class _Handler(http.server.BaseHTTPRequestHandler):
    def _answer(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        action = self.headers.get("X-Amz-Target", self.command).rpartition(".")[2]
        fault = proxy.fault(action, body)
        if isinstance(fault, tuple):
            status, code = fault
            headers = {"Content-Type": "application/x-amz-json-1.0"}
            content = b'{"__type": "com.amazonaws.sqs#%b", "message": "refused"}' % code.encode()
        else:
            reply = requests.request(self.command, proxy.target + self.path, data=body, headers=self.headers)
            status, headers, content = reply.status_code, reply.headers, reply.content
        self.send_response_only(status)
        for name, value in (
            {"content-length": len(content)} | {k.lower(): v for k, v in headers.items()}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[:-1] if fault == "cut" else content)

    def log_message(self, *arguments):
        pass

    do_GET = do_HEAD = do_POST = do_PUT = _answer


@pytest.fixture
def aws_proxy(bucket, s3_endpoint, monkeypatch):
    """Its `fault(action, body)` gives a status with an error's code, "cut" for a short body, or None."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as proxy:
        proxy.target, proxy.fault = s3_endpoint, lambda action, body: None
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        yield proxy
        proxy.shutdown()
