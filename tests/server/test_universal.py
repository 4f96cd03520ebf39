import sys

import pytest

from mms.core.errors import Error
from mms.loading.universal import fetch_script

SCRIPT = """
import helper

def output_handler(response, context):
    return f"{helper.WORD} {response.json()['predictions']}", "text/plain"
"""


def variables(bucket):
    return {
        "SAGEMAKER_MULTI_MODEL": "true",
        "SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET": bucket,
        "SAGEMAKER_MULTI_MODEL_UNIVERSAL_PREFIX": "code",
    }


def test_the_script_from_s3_serves_models(bucket, start_server, models):
    bucket.put({"code/inference.py": SCRIPT, "code/lib/helper.py": "WORD = 'universal'"})
    server = start_server(env=variables(bucket.name))
    server.load("half", models / "half")
    assert server.invoke("half", json={"instances": [2.0]}).text == "universal [3.0]"


def test_a_missing_bucket_stops_the_start(bucket, start_server):
    server = start_server(env=variables("absent"), wait=False)
    assert server.process.wait(60) != 0
    assert "s3://absent/code/" in server.log
    assert "NoSuchBucket" in server.log
    assert "Traceback" not in server.log


@pytest.mark.parametrize("prefix", ["code", "code/"])
def test_every_page_and_subfolder_arrives(bucket, tmp_path, prefix):
    files = {name: name for name in ["a.py", "b.py", "c.py", "inference.py", "lib/deep/d.py"]}
    bucket.put({f"code/{name}": text for name, text in files.items()})
    bucket.put({"code/": "", "code/lib/": "", "code-old/other.py": ""})
    folder = fetch_script(bucket.name, prefix, tmp_path / "code")
    assert {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*.py")} == files


@pytest.mark.parametrize(("key", "cause"), [("other/a.py", "no files"), ("code/../a.py", "points outside")])
def test_a_bad_prefix_writes_nothing(bucket, tmp_path, key, cause):
    bucket.put({key: ""})
    with pytest.raises(Error, match=cause):
        fetch_script(bucket.name, "code", tmp_path / "code")
    assert not list(tmp_path.iterdir())


def test_the_extra_is_named_when_boto3_is_missing(bucket, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(Error, match=r"mms-server\[s3\]"):
        fetch_script(bucket.name, "code", tmp_path)
