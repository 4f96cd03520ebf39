"""Prints a CustomResourceDefinition for ServingRuntime, made from the classes of KServe's own package."""

import json
import re

import kserve.models
import kubernetes.client

SCALARS = {"str": "string", "int": "integer", "bool": "boolean"}


def schema(kind):
    if kind in SCALARS:
        return {"type": SCALARS[kind]}
    if match := re.fullmatch(r"list\[(.+)\]", kind, re.IGNORECASE):
        return {"type": "array", "items": schema(match[1])}
    if match := re.fullmatch(r"dict[(\[]str, (.+)[)\]]", kind, re.IGNORECASE):
        return {"type": "object", "additionalProperties": schema(match[1])}
    model = getattr(kserve.models, kind, None) or getattr(kubernetes.client, kind, None)
    if not hasattr(model, "attribute_map"):
        return {"x-kubernetes-preserve-unknown-fields": True}
    fields = {name: schema(model.openapi_types[key]) for key, name in model.attribute_map.items()}
    return {"type": "object", "properties": fields}


whole = {"type": "object", "properties": {"spec": schema("V1alpha1ServingRuntimeSpec")}}
version = {"name": "v1alpha1", "served": True, "storage": True, "schema": {"openAPIV3Schema": whole}}
names = {"kind": "ServingRuntime", "plural": "servingruntimes"}
definition = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servingruntimes.serving.kserve.io"},
    "spec": {"group": "serving.kserve.io", "scope": "Namespaced", "names": names, "versions": [version]},
}
print(json.dumps(definition))
