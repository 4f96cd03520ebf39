import pytest

from mms.core.errors import Code
from mms.engine import warmup
from tests.engine.embedded import failure, load, publish


@pytest.fixture
def requests(oddities):
    """Two records, which store 1 and then 7 in the `memory` model."""
    return (oddities / "warm_up_requests").read_bytes()


@pytest.fixture
def with_file(oddities, tmp_path):
    def with_file(content, model=oddities / "memory"):
        path = publish(model / "1", tmp_path / "1") / warmup.FILE
        path.parent.mkdir()
        path.write_bytes(content)
        return tmp_path

    return with_file


@pytest.mark.parametrize(("enabled", "stored"), [(True, 7), (False, 0)])
def test_requests_are_replayed_before_serving(with_file, requests, enabled, stored):
    assert load(with_file(requests), enable_model_warmup=enabled).run("peek", {})["y"].tolist() == [stored]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: data[:5],
        lambda data: data.replace(b"swap", b"swop"),
        bytes.swapcase,
    ],
)
def test_corrupt_file_fails_the_load(with_file, requests, damage):
    error = failure(load, with_file(damage(requests)))
    assert error.code is Code.DATA_LOSS
    assert warmup.FILE in error.message


def test_failing_request_fails_the_load(with_file, requests, models):
    assert '"swap" not found' in failure(load, with_file(requests, models / "half")).message


def test_a_thousand_records_are_allowed(with_file, requests):
    assert load(with_file(requests * 500)).version == 1


def test_more_records_fail_the_load(with_file, requests):
    assert "exceeds the maximum" in failure(load, with_file(requests * 501)).message
