"""The manifests against a real kube-apiserver. `make check-deploy` runs this; the quick suite does not."""

import contextlib
import json
import secrets
import subprocess

import pytest
import yaml

from tests.support.system import CLIENTS, ROOT, free_ports, wait_for


@contextlib.contextmanager
def running(folder, program, *flags):
    with (folder / f"{program}.log").open("wb") as log:
        process = subprocess.Popen([program, *flags], cwd=folder, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    port, *etcd_ports = free_ports(3)
    clients, peers = (f"http://127.0.0.1:{each}" for each in etcd_ports)
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "kubeconfig").touch()
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True)

    def run(*arguments, manifests=None):
        command = ["kubectl", "--kubeconfig=kubeconfig", "--cache-dir=cache", f"--token={token}"]
        command += [f"--server=https://127.0.0.1:{port}", "--certificate-authority=certs/apiserver.crt"]
        return subprocess.run(
            [*command, *arguments], cwd=folder, input=manifests, capture_output=True, text=True
        )

    etcd = [
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
    ]
    api = [
        f"--etcd-servers={clients}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=certs",
        "--token-auth-file=tokens.csv",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=https://localhost",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    ]
    with running(folder, "etcd", *etcd), running(folder, "kube-apiserver", *api) as server:

        def ready():
            assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
            return run("get", "--raw=/readyz").returncode == 0

        wait_for(ready, "the API server")
        yield run


def build(kubectl, folder):
    built = kubectl("kustomize", ROOT / folder)
    assert built.returncode == 0, built.stderr
    return built.stdout


def apply(kubectl, manifests):
    # Pod Security only warns about a pod's template, so warnings have to count.
    flags = ("--server-side", "--validate=strict", "--warnings-as-errors")
    return kubectl("apply", *flags, "--filename=-", manifests=manifests)


@pytest.mark.parametrize(("folder", "gpus"), [("deploy", False), ("deploy/gpu", True)])
def test_the_manifests_are_accepted(kubectl, folder, gpus):
    applied = apply(kubectl, build(kubectl, folder))
    assert applied.returncode == 0, applied.stderr
    path = "jsonpath={.spec.template.spec.containers[0].resources.limits}"
    limits = kubectl("get", "--namespace=mms", "statefulset/mms-server", "--output", path).stdout
    assert "memory" in limits
    assert ("nvidia.com/gpu" in limits) == gpus


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("readinessProbe", "readynessProbe", "field not declared in schema"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "violate PodSecurity"),
    ],
)
def test_a_broken_manifest_is_refused(kubectl, right, wrong, complaint):
    applied = apply(kubectl, build(kubectl, "deploy").replace(right, wrong))
    assert applied.returncode != 0
    assert complaint in applied.stderr


def test_the_serving_runtime_is_accepted_and_a_misspelt_one_refused(kubectl):
    definition = subprocess.check_output(
        [CLIENTS / "python", ROOT / "tests/clients/kserve_schema.py"], text=True
    )
    assert apply(kubectl, definition).returncode == 0
    assert kubectl("wait", "--for=condition=Established", "crd", "--all").returncode == 0
    runtime = build(kubectl, "deploy/kserve")
    applied = apply(kubectl, runtime)
    assert applied.returncode == 0, applied.stderr
    for right in ("protocolVersions", "readinessProbe"):
        assert "field not declared" in apply(kubectl, runtime.replace(right, "misspelt")).stderr

    # The namespace of the other manifests enforces restricted Pod Security.
    assert apply(kubectl, build(kubectl, "deploy")).returncode == 0
    spec = {"serviceAccountName": "mms-server", "containers": yaml.safe_load(runtime)["spec"]["containers"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "mms"}, "spec": spec}
    applied = apply(kubectl, json.dumps(pod))
    assert applied.returncode == 0, applied.stderr
