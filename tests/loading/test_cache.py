from mms.loading.cache import RequirementsCache
from mms.loading.conflicts import find_conflicts
from tests.support.packing import write_files


def install(folder, letter):
    cache = RequirementsCache(folder, 250_000)
    stage = cache.new_stage()
    cache.add(write_files(stage / "packages", {"big": "x" * 100_000}), folder / (letter * 32))
    cache.discard(stage)
    return cache


def kept(folder):
    return "".join(sorted(each.name[0] for each in folder.iterdir()))


def test_the_least_recently_used_go_but_none_that_is_in_use(tmp_path):
    a, b, c = (install(tmp_path, letter) for letter in "abc")
    assert kept(tmp_path) == "abc"
    b.release()
    c.release()
    install(tmp_path, "d").release()
    assert kept(tmp_path) == "ad"
    a.release()


def test_a_pin_that_the_servers_packages_cannot_use_is_named(tmp_path):
    write_files(tmp_path, {"numpy-1.26.4.dist-info/METADATA": "Name: numpy\nVersion: 1.26.4\n"})
    (conflict,) = find_conflicts([tmp_path])
    assert all(each in conflict for each in ("numpy 1.26.4", "ml-dtypes", "tensorflow"))
