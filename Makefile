PYTHON ?= python3
VENV ?= .venv
SOAK_SECONDS ?= 300
SOAK_SEED ?= 0
FUZZ_SECONDS ?= 150
UV := uv>=0.14,<0.15
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt

.PHONY: check-image check-deploy check-models check-page install run test soak fuzz bench lint lock docs protos

install: $(VENV)/.installed

run: $(VENV)/.installed
	$(BIN)/mms serve --demo

# The tests start hundreds of processes, and with PYTHONDONTWRITEBYTECODE each would compile the package anew.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q mms
	$(BIN)/pytest -n 2 --dist loadfile -m "not heavy" --ignore tests/ui

soak: $(VENV)/.installed-dev
	$(BIN)/python -m tests.soak --seconds $(SOAK_SECONDS) --seed $(SOAK_SEED)

# atheris has wheels for few platforms, so it is not in the dev extra.
fuzz: $(VENV)/.installed-dev
	$(PIP_INSTALL) --quiet atheris
	$(BIN)/python -m tests.fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

bench: $(VENV)/.installed-frameworks $(VENV)/.installed-clients
	$(PIP_INSTALL) --quiet '$(UV)'
	$(BIN)/python -m benchmarks $(ONLY:%=--only %) $(PEERS:%=--peers %) $(ROUNDS:%=--rounds %) $(DURATION:%=--duration %)

# Needs micromamba. Its nginx is new enough to follow DNS, which Debian 12's is not.
check-deploy: $(VENV)/.installed-dev $(VENV)/.installed-clients
	test -x build/kubernetes/bin/nginx || micromamba create --yes --quiet --prefix $(CURDIR)/build/kubernetes \
		--channel conda-forge kubernetes-server kubernetes-client etcd openssl nginx=1.30
	PATH="$(CURDIR)/build/kubernetes/sbin:$(CURDIR)/build/kubernetes/bin:$$PATH" $(BIN)/pytest tests/deploy/check_manifests.py tests/deploy/test_proxy.py

# The tests that import large frameworks or other servers' clients. They download MiniLM and DistilBERT.
check-models: $(VENV)/.installed-frameworks $(VENV)/.installed-clients
	MMS_TEST_FRAMEWORKS=1 $(BIN)/pytest -n 2 --dist loadfile -m heavy

# Needs Chromium.
check-page: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 tests/ui

# Builds the CPU image from the last commit, and runs it. Needs root, buildah, debootstrap, bubblewrap and curl.
check-image: $(VENV)/.installed-dev
	$(BIN)/pytest tests/image/check_image.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m tests.import_circles mms benchmarks

docs: $(VENV)/.installed
	$(BIN)/python -m mms.settings.page > docs/settings.md

protos: $(VENV)/.installed
	cd mms/protocols/open_inference && $(abspath $(BIN))/python -m grpc_tools.protoc -I. --descriptor_set_out=service.desc service.proto

# Resolves for every platform and supported Python. Pins that still fit are kept; UPGRADE=1 moves them all.
lock: | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --quiet '$(UV)'
	$(BIN)/uv pip compile setup.cfg --extra dev --extra handlers --extra sagemaker --extra gpu --universal --python-version 3.11 --system-certs --quiet \
		--no-annotate --custom-compile-command "make lock" $(if $(UPGRADE),--upgrade) -o constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) --editable '.[dev]'
	touch $(VENV)/.installed $@

# Later torchvisions cannot be imported beside a CPU build of PyTorch. Only TorchServe's test sees this one.
$(VENV)/.installed-frameworks: tests/frameworks.txt $(VENV)/.installed-dev
	$(PIP_INSTALL) --requirement $<
	$(PIP_INSTALL) --no-deps --upgrade --target $(VENV)/vision/site-packages torchvision==0.15.2
	touch $@

$(VENV)/.installed-clients: tests/clients/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/clients
	$(VENV)/clients/bin/pip install --disable-pip-version-check --requirement $<
	touch $@
