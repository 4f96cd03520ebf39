"""An instance starts threads as its requests need them."""


def test_a_slow_request_among_quick_ones_holds_up_no_other(server, obedient, gate):
    server.load("m", obedient)
    assert [server.invoke("m", data="1").text for _ in range(50)] == ["1"] * 50
    running = gate.hold(server)
    assert server.invoke("m", data="2", timeout=20).text == "2"
    gate.open()
    assert running.result().text == "released"


def test_requests_that_wait_for_each_other_all_get_a_thread(server, obedient, pool):
    server.load("m", obedient)
    server.invoke("m", data="kept.append(__import__('threading').Barrier(12))")
    replies = pool.map(lambda _: server.invoke("m", data="kept[0].wait(20)").text, range(12))
    assert sorted(map(int, replies)) == list(range(12))
