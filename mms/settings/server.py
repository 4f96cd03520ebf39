"""The server's settings, declared once: flags, variables, TOML keys and the docs derive from them."""

import ipaddress
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mms.core.errors import BadRequest
from mms.settings import parsers, sagemaker
from mms.settings.declare import declarations, flag_name, read_file, setting
from mms.settings.model import MODEL_SETTINGS, ModelSettings
from mms.settings.parsers import boolean, choice, integer, number, seconds, text

SAGEMAKER_MODEL_DIR = Path("/opt/ml/model")


@dataclass(frozen=True)
class Settings:
    host: str = setting(
        "127.0.0.1",
        text,
        "ADDRESS",
        "Address to listen on. Under SageMaker the default is 0.0.0.0.",
    )
    port: int = setting(
        8080,
        integer(0, 65535),
        "PORT",
        "Port to listen on; 0 picks a free one.",
        variables={"SAGEMAKER_BIND_TO_PORT": None},
    )
    grpc_port: int | None = setting(
        None,
        integer(1, 65535),
        "PORT",
        "Port for gRPC: TF Serving's, Open Inference's and predictors' own services. Default: no gRPC port.",
    )
    multi_model: bool = setting(
        False,
        boolean,
        "",
        "Start empty, and load models with `POST /models`.",
        variables={"SAGEMAKER_MULTI_MODEL": None},
    )
    store: str | None = setting(
        None,
        parsers.folder_or_url,
        "DIR_OR_URL",
        "A folder or bucket whose entries load on first use. It implies multi-model mode.",
    )
    store_poll: float | None = setting(
        None,
        seconds,
        "SECONDS",
        "How often the store is checked for changes. Default: 2 for a folder, 10 for a bucket.",
    )
    max_disk_mb: float | None = setting(
        None,
        number(0.001, 1e9),
        "MB",
        "Most disk for copies of the store's entries, in MiB. Default: 80% of what is free.",
    )
    unload_idle: float | None = setting(
        None,
        seconds,
        "SECONDS",
        "Unload a model of the store that has been idle for this long.",
    )
    allow_url: tuple[str, ...] = setting(
        (),
        parsers.several(parsers.url),
        "PREFIX",
        "A remote location that `POST /models` may load from, as the store may. Repeatable.",
        repeatable=True,
    )
    model_name: str | None = setting(
        None,
        parsers.name,
        "NAME",
        "In single-model mode, the model's name. Default: the one in its files, or `model`.",
    )
    default_model: str | None = setting(
        None,
        text,
        "NAME",
        "In single-model mode, the model that answers. Default: the first by name.",
        variables={"SAGEMAKER_TFS_DEFAULT_MODEL_NAME": lambda name: None if name == "None" else text(name)},
    )
    http_workers: int | None = setting(
        None,
        integer(1, 24),
        "N",
        "Front-end processes. Default: half the available CPUs, at most 8.",
        variables={"SAGEMAKER_GUNICORN_WORKERS": lambda count: min(integer(1)(count), 24)},
    )
    port_range: tuple[int, int] | None = setting(
        None,
        parsers.port_range,
        "L-H",
        "Ports for instances' TF Serving REST and gRPC. Default: any free ones.",
        variables={"SAGEMAKER_SAFE_PORT_RANGE": None},
    )
    model_root: tuple[str, ...] = setting(
        (),
        parsers.several(parsers.folder),
        "DIR",
        "A folder that `POST /models` may load from. Repeatable. Default: the working folder, `/opt/ml`.",
        repeatable=True,
    )
    token: str | None = setting(
        None,
        text,
        "TOKEN",
        "Management calls need `Authorization: Bearer TOKEN`. `ps` shows flags, so prefer the variable.",
        secret=True,
    )
    allow_host: tuple[str, ...] = setting(
        (),
        parsers.several(text),
        "NAME",
        "A further `Host` to answer when listening on loopback, as behind a proxy; `*` is any. Repeatable.",
        repeatable=True,
    )
    memory_reserve_mb: float | None = setting(
        None,
        number(0, 1e9),
        "MB",
        "Memory that loading a model must leave free, in MiB. Default: 5% of the limit, from 64 to 1024.",
    )
    state_dir: str | None = setting(
        None,
        parsers.path,
        "DIR",
        "Folder for the server's state, from which loaded models come back after a restart.",
    )
    job_queue: str | None = setting(
        None,
        text,
        "URL",
        "The SQS queue through which `mms worker` shares [jobs](jobs.md). Default: the server runs them.",
    )
    job_visibility: int = setting(
        30,
        integer(1, 3600),
        "SECONDS",
        "Time after which the batch of a dead `mms worker` goes to another.",
    )
    job_max_wait: float = setting(
        300.0,
        seconds,
        "SECONDS",
        "Time for which a job waits out a full disk, an outage or a model that takes no batch.",
    )
    client_timeout: float = setting(
        15.0,
        seconds,
        "SECONDS",
        "Time for a client to send a request's headers, and the longest that a body may stall either way.",
    )
    max_body_mb: float = setting(
        100.0,
        number(0.001, 4000),
        "MB",
        "Largest request body, in MiB, also once inflated.",
    )
    max_buffered_mb: float = setting(
        256.0,
        number(0.001, 1e9),
        "MB",
        "MiB of bodies that a front-end worker holds, beside one body and 64 KiB for each connection.",
    )
    max_models: int | None = setting(
        None,
        integer(1),
        "N",
        "Most models loaded at a time, not counting a workflow's members or a job's copy. "
        "One more evicts a model of the store, or gets 507.",
    )
    engine: str = setting(
        "auto",
        choice("auto", "embedded", "binary"),
        "auto|embedded|binary",
        "What runs SavedModels. `auto` takes the binary if it is found, else the embedded engine.",
    )
    engine_binary: str = setting(
        "tensorflow_model_server",
        text,
        "PATH",
        "TF Serving's binary: a path, or a name on `PATH`.",
    )
    warm_templates: tuple[str, ...] = setting(
        (),
        parsers.several(parsers.text),
        "NAME",
        "A template to start with the server and to keep: a runtime such as `tensorflow`, or what handlers "
        "import, such as `torch+transformers`. Repeatable.",
        repeatable=True,
    )
    template_idle_time: float = setting(
        300.0, seconds, "SECONDS", "Stop a template that has had no instance for this long."
    )
    list_format: str = setting(
        "keyed",
        choice("keyed", "paged"),
        "keyed|paged",
        "Body of `GET /models` when the request does not choose one.",
    )
    log_level: str = setting(
        "info",
        parsers.log_level,
        "LEVEL",
        "`debug`, `info`, `warning` or `error`. Models' own output is always logged.",
        variables={"SAGEMAKER_GUNICORN_LOGLEVEL": None, "SAGEMAKER_TFS_NGINX_LOGLEVEL": None},
    )
    log_format: str = setting(
        "text", choice("text", "json"), "text|json", "With `json`, each line is one object."
    )
    max_archive_mb: float = setting(
        20480.0,
        number(0.001, 1e9),
        "MB",
        "Most that one archive may unpack to, in MiB.",
    )
    max_archive_entries: int = setting(
        100_000,
        integer(1),
        "N",
        "Most files and folders in one archive.",
    )
    max_requirements_mb: float = setting(
        20480.0,
        number(0, 1e9),
        "MB",
        "Most disk for installed [requirements](dependencies.md), in MiB. Those of loaded models stay.",
    )
    universal_code: str | None = setting(
        None,
        parsers.folder,
        "DIR",
        "Folder with the `inference.py` for models that have none. "
        "Default in multi-model mode: `/opt/ml/code`, then `/opt/ml/models/code`.",
    )
    submit_directory: str | None = setting(
        None,
        text,
        "DIR_OR_URL",
        "Folder or archive with the `model_fn` script for models that have none.",
        variables={"SAGEMAKER_SUBMIT_DIRECTORY": None},
    )
    universal_bucket: str | None = setting(
        None,
        text,
        "BUCKET",
        "S3 bucket from which that folder is fetched at start-up, if there is none.",
        variables={"SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET": None},
    )
    universal_prefix: str | None = setting(
        None,
        text,
        "PREFIX",
        "Its prefix in the bucket.",
        variables={"SAGEMAKER_MULTI_MODEL_UNIVERSAL_PREFIX": None},
    )
    batch_strategy: str | None = setting(
        None,
        choice("multi_record", "single_record"),
        "MULTI_RECORD|SINGLE_RECORD",
        "`BatchStrategy` in `/execution-parameters`.",
        variables={"SAGEMAKER_BATCH_STRATEGY": None},
    )
    max_concurrent_transforms: int | None = setting(
        None,
        integer(0),
        "N",
        "`MaxConcurrentTransforms` in `/execution-parameters`.",
        variables={"SAGEMAKER_MAX_CONCURRENT_TRANSFORMS": None},
    )
    max_payload_mb: int | None = setting(
        None,
        integer(0, 4000),
        "MB",
        "`MaxPayloadInMB` in `/execution-parameters`, and the default of `--max-body-mb` (4000 for 0).",
        variables={"SAGEMAKER_MAX_PAYLOAD_IN_MB": None},
    )

    model: ModelSettings = field(default_factory=ModelSettings)
    path: str | None = None  # This is set only in single-model mode.
    platform_managed: bool = False  # In SageMaker's multi-model mode, the platform reloads and evicts.

    @property
    def url_prefixes(self) -> tuple[str, ...]:
        return self.allow_url + ((self.store,) if self.store and "://" in self.store else ())

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(socket.getaddrinfo(self.host, 0)[0][4][0]).is_loopback
        except (OSError, ValueError):
            return False


SERVER_SETTINGS = declarations(Settings)
ALL_SETTINGS = SERVER_SETTINGS | MODEL_SETTINGS


def resolve(
    flags: Mapping[str, object], environment: Mapping[str, str], config: str | None, path: str | None
) -> Settings:
    """Combine flags, `MMS_*` variables, SageMaker's variables and the TOML file, in that order."""
    environment = sagemaker.in_effect(environment)
    chosen = read_file(Path(config), ALL_SETTINGS) if config else {}
    for name, declaration in ALL_SETTINGS.items():
        if flags.get(name) is not None:
            chosen[name] = declaration.read(flags[name], flag_name(name))
        elif (value := declaration.read_environment(name, environment)) is not None:
            chosen[name] = value

    if environment.get("MMS_TOKEN") == "" and "token" not in chosen:
        raise BadRequest("MMS_TOKEN is empty, which would leave management open; set one or leave it out")
    if chosen.get("store"):
        chosen["multi_model"] = True
    if path is not None and chosen.get("multi_model"):
        raise BadRequest(f"multi-model mode starts empty and takes no PATH, but {path!r} was given")
    under_sagemaker = sagemaker.is_under_sagemaker(environment)
    if path is None and not chosen.get("multi_model") and SAGEMAKER_MODEL_DIR.is_dir():
        path, under_sagemaker = str(SAGEMAKER_MODEL_DIR), True
    if under_sagemaker:
        chosen.setdefault("host", "0.0.0.0")
    chosen["multi_model"] = path is None
    chosen = sagemaker.defaults(environment, chosen) | chosen

    if managed := path is None and sagemaker.is_platform_managed(environment):
        chosen.setdefault("copy_files", False)  # The platform owns the files, and never changes them.

    model = ModelSettings(**{name: chosen.pop(name) for name in MODEL_SETTINGS if name in chosen})
    return Settings(**chosen, model=model, path=path, platform_managed=managed)
