# An InferenceService chooses it with `runtime: mms`. It never takes a model from another runtime by itself.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: mms
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v1, v2, grpc-v2]
  supportedModelFormats:
    - {name: huggingface}
    - {name: lightgbm}
    - {name: mlflow}
    - {name: onnx}
    - {name: pytorch}
    - {name: sklearn}
    - {name: tensorflow}
    - {name: xgboost}
  containers:
    - name: kserve-container
      image: mms
      args: [serve, /mnt/models, "--model-name={{.Name}}", --port=8080, --grpc-port=9000]
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {memory: 2Gi}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5
        timeoutSeconds: 3
      securityContext:
        allowPrivilegeEscalation: false
        runAsNonRoot: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
