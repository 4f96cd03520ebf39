"""What the routes share: the settings, the client and the access rules."""

from typing import TypeAlias

import falcon
import orjson

from mms.client.client import Client
from mms.frontend.access import Access
from mms.ipc.messages import JSON
from mms.settings.server import Settings

App: TypeAlias = "falcon.App[falcon.Request, falcon.Response]"


class RouteContext:
    def __init__(self, settings: Settings, client: Client) -> None:
        self.settings = settings
        self.client = client
        self.access = Access(settings)


def send_json(resp: falcon.Response, value: object, status: int = 200) -> None:
    resp.status = status
    resp.content_type = JSON
    resp.data = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
