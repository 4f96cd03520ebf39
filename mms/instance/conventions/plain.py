"""No user code: the request goes to the runtime."""

from mms import payloads
from mms.core import attributes
from mms.instance.conventions import Handler
from mms.ipc.messages import Request, Response
from mms.ipc.plan import InstanceSpec
from mms.tensors.runtime import Runtime


def start(spec: InstanceSpec, runtime: Runtime) -> Handler:
    plan = spec.plan

    def handle(request: Request) -> Response:
        header = request.headers.get(attributes.HEADER, "")
        route = attributes.parse_attributes(header, plan.name, plan.single_model).route
        return payloads.predict(runtime, route, request)

    return handle
