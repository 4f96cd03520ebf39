# From the repository's root: docker build -f docker/Dockerfile [--target gpu|tf-serving] -t mms .

# Any glibc image with useradd, and Python 3.11 or newer with its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm
ARG TF_SERVING_IMAGE=tensorflow/serving:2.21.0
# A number, so that Kubernetes can check runAsNonRoot. SageMaker expects root.
ARG RUN_AS=10001:10001
# Further extras of the package, with spaces between them.
ARG EXTRAS=sklearn


FROM ${BASE_IMAGE} AS base
RUN groupadd --gid 10001 mms \
    && useradd --uid 10001 --gid mms --home-dir /tmp --no-create-home --no-log-init mms \
    && python3 -m venv /opt/mms
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true \
      com.amazonaws.sagemaker.capabilities.multi-models=true
# Libraries keep caches under HOME, and /tmp may be the only writable folder.
ENV PATH=/opt/mms/bin:$PATH \
    HOME=/tmp \
    MMS_HOST=0.0.0.0 \
    MMS_MODEL_ROOT=/opt/ml
COPY setup.cfg constraints.txt docker/install_dependencies.py docker/healthcheck.py /usr/share/mms/
# Left empty: /opt/ml/model would select single-model mode.
WORKDIR /opt/ml
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=5m \
    CMD ["python", "-I", "-S", "/usr/share/mms/healthcheck.py"]
# No init process: the supervisor handles signals and reaps orphans, and SageMaker forbids tini.
ENTRYPOINT ["mms"]
CMD ["serve"]


# Added last to each image, so that a change to the source leaves the dependencies' layer cached.
FROM base AS package
COPY . /source
# The variable ties bytecode to its source's hash, because a builder may round the files' times as it copies them.
RUN SOURCE_DATE_EPOCH=315532800 pip install --no-cache-dir --compile --no-deps --use-pep517 --no-warn-script-location \
    --root /package /source


FROM base AS cpu
ARG EXTRAS
RUN python /usr/share/mms/install_dependencies.py s3 gcs handlers sagemaker onnx ${EXTRAS}
COPY --from=package /package/opt/mms /opt/mms
ARG RUN_AS
USER ${RUN_AS}


FROM base AS gpu
ARG EXTRAS
# CUDA comes as wheels. ONNX Runtime finds their libraries only through the system's loader.
RUN python /usr/share/mms/install_dependencies.py s3 gcs handlers sagemaker gpu ${EXTRAS} \
    && ls -d /opt/mms/lib/python3*/site-packages/nvidia/*/lib > /etc/ld.so.conf.d/cuda-wheels.conf \
    && ldconfig
# The NVIDIA container toolkit mounts the driver; `utility` brings NVML, which placement reads.
# Some platforms mount it under /usr/local/nvidia.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=package /package/opt/mms /opt/mms
ARG RUN_AS
USER ${RUN_AS}


FROM ${TF_SERVING_IMAGE} AS official-tf-serving

FROM cpu AS tf-serving
COPY --from=official-tf-serving /usr/bin/tensorflow_model_server /usr/bin/
# Fails the build if the base image's C or C++ library is too old for the binary.
RUN tensorflow_model_server --version


# The last stage is the default target.
FROM cpu
