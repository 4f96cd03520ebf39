"""Which loaded models offer which services."""

import functools
from dataclasses import dataclass

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from mms.client.client import Client
from mms.ipc.state import ModelRecord, State

MODEL_KEY = "mms-model"


@dataclass(frozen=True)
class Offer:
    """One model's services. Each has a pool of its own, so that models can reuse names."""

    pool: DescriptorPool
    services: dict[str, ServiceDescriptor]


def chosen_model(context: grpc.ServicerContext) -> tuple[str, str | None]:
    """The name, which may be empty, and the version in the call's metadata."""
    name, _, version = str(dict(context.invocation_metadata()).get(MODEL_KEY, "")).partition("/")
    return name, version or None


class Directory:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: tuple[State | None, list[tuple[ModelRecord, Offer]]] = None, []

    def offers(self, name: str = "", version: str | None = None) -> list[tuple[ModelRecord, Offer]]:
        """The services of every model, or of the one that answers to a name. Raises NotFound."""
        state, (seen, offers) = self._client.state(), self._known
        if state is not seen:
            models = [each for each in state.models.values() if each.descriptors]
            offers = [(each, _read_offer(each.name, each.descriptors)) for each in models]
            self._known = state, offers
        if not name:
            return offers
        model = self._client.resolve(name, version)
        return [(model, _read_offer(model.name, model.descriptors))]

    def providers(self, service: str) -> list[str]:
        return sorted({model.name for model, offer in self.offers() if service in offer.services})


@functools.lru_cache(maxsize=1024)
def _read_offer(model: str, descriptors: bytes) -> Offer:
    def own(path: str) -> str:
        """Reflection's clients keep files by name, and many projects have a predictor.proto."""
        return path if path.startswith("google/protobuf/") else f"{model}/{path}"

    pool, services = DescriptorPool(), {}
    for file in FileDescriptorSet.FromString(descriptors).file:
        file.name, file.dependency[:] = own(file.name), list(map(own, file.dependency))
        added = pool.AddSerializedFile(file.SerializeToString())
        # Only the last file counts: those before it are its imports.
        services = {each.full_name: each for each in added.services_by_name.values()}
    return Offer(pool, services)
