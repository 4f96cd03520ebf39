"""An instance's threads: those that run requests, and those of OpenMP and BLAS."""

import os
import socket

import grpc
import psutil
import pytest

from mms.protocols.tf_serving import protos
from tests.support.packing import write_files
from tests.support.system import wait_for

BLAS_THREADS = "[each['num_threads'] for each in __import__('threadpoolctl').threadpool_info()][0]"


def test_a_slow_request_among_quick_ones_holds_up_no_other(server, evaluating, gate):
    server.load("m", evaluating, threads=32)
    assert [server.invoke("m", data="1").text for _ in range(50)] == ["1"] * 50
    running = gate.hold(server)
    assert server.invoke("m", data="2", timeout=20).text == "2"
    gate.open()
    assert running.result().text == "released"


def test_requests_that_wait_for_each_other_all_get_a_thread(server, evaluating, pool):
    server.load("m", evaluating, threads=32)
    server.invoke("m", data="kept.append(__import__('threading').Barrier(12))")
    replies = pool.map(lambda _: server.invoke("m", data="kept[0].wait(20)").text, range(12))
    assert sorted(map(int, replies)) == list(range(12))


def test_an_instance_that_cannot_start_a_thread_serves_on_those_it_has(server, evaluating, pool):
    server.load("m", evaluating, threads=4, timeout=20)
    # No stack of this size can be mapped, which stands in for a container's limit on processes.
    assert server.invoke("m", data="(__import__('threading').stack_size(2**46), time.sleep(0.2))").ok
    replies = pool.map(lambda number: server.invoke("m", data=f"time.sleep(0.03) or {number}").text, range(8))
    assert list(replies) == list(map(str, range(8)))
    assert "of 4 threads" in server.log


def test_the_grpc_port_of_an_instance_outlasts_a_shortage_of_descriptors(server, models):
    server.load("m", models / "half")
    (worker,) = server.workers("m")
    process, address = psutil.Process(worker["pid"]), ("127.0.0.1", worker["grpcPort"])
    limits = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (0, limits[1]))
    with socket.create_connection(address):
        wait_for(lambda: "could not take a connection" in server.log)
    process.rlimit(psutil.RLIMIT_NOFILE, limits)
    with grpc.insecure_channel("{}:{}".format(*address)) as channel:
        request = protos.get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m"})
        reply = protos.model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request, 20)
    assert len(reply.model_version_status) == 1


@pytest.mark.skipif(os.cpu_count() < 2, reason="OpenBLAS starts no more threads than there are CPUs")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("start", ["imported after the fork", "preloaded", "in the template"])
def test_intra_op_threads_sizes_the_pools_of_user_code(server, evaluating, obedient, start, threads):
    write_files(evaluating, {"handler.py": "import numpy\n" + (evaluating / "handler.py").read_text()})
    folder = obedient if start == "in the template" else evaluating
    server.load("m", folder, intra_op_threads=threads, preload_model=start == "preloaded")
    reply = server.invoke("m", data=f"os.environ['OMP_NUM_THREADS'], {BLAS_THREADS}")
    assert reply.text == repr((str(threads), threads))


def test_a_preloaded_handler_keeps_the_limits_that_it_set(server, evaluating):
    limit = "import numpy, threadpoolctl\nthreadpoolctl.threadpool_limits(1)\n"
    write_files(evaluating, {"handler.py": limit + (evaluating / "handler.py").read_text()})
    server.load("m", evaluating, preload_model=True)
    assert server.invoke("m", data=BLAS_THREADS).text == "1"
