apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
images:
  - {name: mms, newName: mms}  # Put your registry in newName.
