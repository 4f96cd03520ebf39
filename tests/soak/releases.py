"""Models whose versions change under traffic. Each reply must come from the version that it names."""

import http.client
import json
from time import monotonic

from tests.soak.clients import KILLED_TWICE, LOST, RIGHT, WRONG
from tests.support.releases import change, save_version

KINDS = ("code", "onnx")
VERSIONS = (1, 2, 3)
_AFTERMATH_S = 1.0


class Releases:
    def __init__(self, server, folder):
        self._server, self._folder = server, folder
        self.kills = {kind: [] for kind in KINDS}
        for kind in KINDS:
            for number in VERSIONS:
                save_version(folder / kind, kind, number)

    def load(self):
        for kind in KINDS:
            self._server.load(kind, self._folder / kind, retry=True, max_idle_time=2)

    def unload(self):
        for kind in KINDS:
            assert self._server.unload(kind).ok

    def change(self, random):
        """What was done. A new process that is killed rightly fails a change, so none is killed meanwhile."""
        kind, version = random.choice(KINDS), random.choice(VERSIONS)
        weights = ",".join(f"{each}:{random.randrange(1, 100)}" for each in VERSIONS)
        what = random.choice(("pins", "weights", "shadows", "rollbacks", "version kills"))
        if what == "version kills":
            workers = [
                each for one in self._server.get(f"/models/{kind}/all").json() for each in one["workers"]
            ]
            pids = [each["pid"] for each in workers if each["status"] == "READY"]
            if victims := [each for each in self._server.descendants() if each.pid in pids]:
                self.kills[kind].append(monotonic())
                random.choice(victims).kill()
            return what
        if what == "rollbacks":
            reply = self._server.post(f"/models/{kind}/rollback")
        else:
            changes = {"pins": {"default_version": version}, "weights": {"traffic": weights}}
            reply = change(
                self._server, kind, **changes.get(what, {"shadow": random.choice((version, "none"))})
            )
        assert reply.ok or "has none below it" in reply.text, reply.text
        return what

    def ask(self, random, report):
        kind, value, start = random.choice(KINDS), random.randrange(2**18) * 32, monotonic()
        connection = http.client.HTTPConnection("127.0.0.1", self._server.port, timeout=30)
        try:
            body, headers = json.dumps({"instances": [value]}), {"Content-Type": "application/json"}
            connection.request("POST", f"/predictions/{kind}", body, headers)
            reply = connection.getresponse()
            status, version, body = reply.status, reply.headers["X-Model-Version"], reply.read()
        except (OSError, http.client.HTTPException) as error:
            status, version, body = None, None, repr(error)
        finally:
            connection.close()
        if status == 200:
            verdict = RIGHT if json.loads(body) == {"predictions": [value + int(version)]} else WRONG
        else:
            kills = sum(start - _AFTERMATH_S <= each for each in self.kills[kind])
            verdict = KILLED_TWICE if status == 502 and kills > 1 else LOST
        report.count(verdict, f"{kind}({value}) on version {version}: {status} {body}")
