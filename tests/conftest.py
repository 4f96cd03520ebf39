import os

import pytest
from hypothesis import settings

from tests.support.system import ROOT

pytest_plugins = [
    f"tests.support.{name}" for name in ("handlers", "faults", "models", "proxy", "s3", "server")
]

# Every process that a test starts inherits these, so that nothing in `make test` calls out.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    NO_GCE_CHECK="true",
    ORT_DISABLE_TELEMETRY="1",
    TF_CPP_MIN_LOG_LEVEL="2",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def conformance():
    """The folder with TF Serving's conformance cases and models, which is kept outside the repository."""
    folder = ROOT.parent / "shared" / "tf-serving"
    if not folder.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs the conformance data in {folder}")
        pytest.skip(f"no conformance data in {folder}")
    return folder
