from pathlib import Path

import pytest

from mms.core.errors import BadRequest
from mms.settings import page
from mms.settings.model import ModelSettings, for_model
from mms.settings.server import resolve
from tests.support.system import ROOT


def test_flag_then_variable_then_sagemaker_then_file(tmp_path):
    (config := tmp_path / "mms.toml").write_text("port = 4")
    environment = {"MMS_PORT": "2", "SAGEMAKER_BIND_TO_PORT": "3"}
    assert resolve({"port": "1"}, environment, config, "m").port == 1
    assert resolve({}, environment, config, "m").port == 2
    assert resolve({}, {"SAGEMAKER_BIND_TO_PORT": "3"}, config, "m").port == 3
    assert resolve({}, {}, config, "m").port == 4


def test_request_then_model_file_then_server(tmp_path):
    (tmp_path / "mms.toml").write_text("timeout = 2\nload-timeout = 2")
    own = for_model(ModelSettings(timeout=3, load_timeout=3, job_queue_size=3), tmp_path, {"timeout": 1})
    assert (own.timeout, own.load_timeout, own.job_queue_size) == (1, 2, 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (config := tmp_path / "mms.toml").write_bytes("port = 4\r\n".encode(encoding))
    assert resolve({}, {}, config, "m").port == 4


def test_a_file_in_another_encoding_is_refused(tmp_path):
    (config := tmp_path / "mms.toml").write_bytes("port = 4\r\nhost = 'café'".encode("cp1252"))
    with pytest.raises(BadRequest, match=r"mms\.toml is not valid UTF-8, in line 2"):
        resolve({}, {}, config, "m")


@pytest.mark.parametrize(
    "line", ["port = true", "port = 1.5", "timeout = nan", "host = 5", "prot = 1", "port ="]
)
def test_a_bad_line_names_the_file(tmp_path, line):
    (config := tmp_path / "bad.toml").write_text(line)
    with pytest.raises(BadRequest, match=r"bad\.toml"):
        resolve({}, {}, config, "m")


def test_only_sagemaker_opens_the_default_address():
    assert resolve({}, {}, None, "m").host == "127.0.0.1"
    assert resolve({}, {"SAGEMAKER_BIND_TO_PORT": "8080"}, None, "m").host == "0.0.0.0"


def test_the_sample_file_is_valid():
    assert resolve({}, {}, ROOT / "config" / "mms.toml", None).multi_model


def test_the_reference_page_is_current():
    assert Path(ROOT, "docs", "settings.md").read_text() == page.render(), "run `make docs`"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"TFS_MAX_BATCH_SIZE": "4"}, {"batch_size": 1}),
        ({"TFS_ENABLE_BATCHING": "TRUE"}, {"batch_size": 8, "max_batch_delay": 1}),
        (
            {"TFS_ENABLE_BATCHING": "true", "TFS_BATCH_TIMEOUT_MICROS": "250", "TFS_NUM_BATCH_THREADS": "3"},
            {"max_batch_delay": 0.25, "batch_threads": 3},
        ),
        ({"BATCH": "true"}, {"timeout": 600}),
        ({"BATCH": "true", "NGINX_PROXY_READ_TIMEOUT_SECONDS": "5"}, {"timeout": 5}),
        ({"GUNICORN_TIMEOUT_SECONDS": "30"}, {"timeout": 60}),
        ({"GUNICORN_TIMEOUT_SECONDS": "90", "NGINX_PROXY_READ_TIMEOUT_SECONDS": "5"}, {"timeout": 90}),
        ({"GUNICORN_THREADS": "1"}, {"threads": None}),
        ({"GUNICORN_WORKER_CLASS": "sync"}, {"threads": 1}),
        ({"TFS_INSTANCE_COUNT": "2"}, {"min_worker": 2, "gpu_memory_fraction": 0.4}),
        ({"TFS_NGINX_LOGLEVEL": "crit"}, {"log_level": "critical"}),
        ({"TFS_DEFAULT_MODEL_NAME": "None"}, {"default_model": None}),
        ({"MAX_PAYLOAD_IN_MB": "0"}, {"max_body_mb": 4000}),
    ],
)
def test_sagemaker_variables(variables, expected):
    settings = resolve({}, {f"SAGEMAKER_{name}": value for name, value in variables.items()}, None, "m")
    actual = vars(settings) | vars(settings.model)
    assert {name: actual[name] for name in expected} == expected
