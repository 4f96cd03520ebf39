apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - {name: mms, newName: mms, newTag: gpu}  # Put your registry in newName.
patches:
  - path: server.yaml
