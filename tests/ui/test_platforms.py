"""The page with a simulated GPU, a mock bucket and a TF Serving child."""

from playwright.sync_api import expect

from tests.server.test_binary import install
from tests.server.test_gpu import PHANTOM_DRIVER
from tests.support.packing import write_files
from tests.support.system import MMS
from tests.ui.actions import ECHO, button, send

BUSY_DRIVER = f"""{PHANTOM_DRIVER}
def nvmlDeviceGetComputeRunningProcesses(gpu):
    import psutil
    return [SimpleNamespace(pid=pid, usedGpuMemory=300 * 2**20) for pid in psutil.pids() if gpu == 1]
"""


def test_an_instance_on_a_gpu(start_server, visit, tmp_path):
    write_files(tmp_path, {"driver/pynvml.py": BUSY_DRIVER, "m/handler.py": ECHO})
    env = {"PYTHONPATH": str(tmp_path / "driver"), "CUDA_VISIBLE_DEVICES": "0,1,2"}
    server = start_server("--multi-model", "--http-workers", 1, env=env)
    server.load("m", tmp_path / "m")
    expect(visit(server, path="/ui#model=m").locator("#instances")).to_contain_text("GPU 1, 300 MiB")


def test_a_store_in_a_bucket(bucket, start_server, visit):
    bucket.put({"models/m/handler.py": ECHO})
    server = start_server("--store", f"s3://{bucket.name}/models", "--http-workers", 1)
    page = visit(server)
    button(page, "m").click()
    expect(page.locator("#url")).to_contain_text(f"s3://{bucket.name}/models/m")
    expect(page.locator("#guess")).to_contain_text("have not been read yet")
    expect(send(page)).to_contain_text("instances")
    expect(page.locator("#state")).to_have_text("Ready")


def test_a_model_in_a_tf_serving_child(start_server, visit, models, tmp_path):
    env = install(tmp_path, f'exec "{MMS}" engine --host=127.0.0.1 "$@"')
    server = start_server("--multi-model", "--http-workers", 1, env=env)
    server.load("m", models / "versions")
    page = visit(server, path="/ui#model=m")
    expect(page.locator("#models small")).to_have_text("SavedModel in TF Serving · v1, v2")
    expect(page.locator("#ports")).to_contain_text("serving_default")
    expect(send(page)).to_contain_text("3.0")
    page.get_by_label("Route").select_option("predictions/m/1")
    expect(send(page)).to_contain_text("2.0")
