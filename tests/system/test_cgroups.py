from mms.system.cgroups import Cgroups, Memory
from tests.support.packing import write_files


def test_version_2_with_the_limit_on_a_parent(tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/app\n",
        "proc/self/mountinfo": "1 0 0:1 / /cg rw shared:4 - cgroup2 cgroup2 rw\n",
        "cg/pod/app/memory.max": "max",
        "cg/pod/app/memory.events": "oom 3\noom_kill 2",
        "cg/pod/app/cpu.max": "max 100000",
        "cg/pod/cpu.max": "150000 100000",
        "cg/pod/memory.max": "1000",
        "cg/pod/memory.current": "900",
        "cg/pod/memory.stat": "inactive_file 300\nactive_file 100\nfile_mapped 50",
    }
    groups = Cgroups(write_files(tmp_path, files))
    assert (groups.memory(), groups.oom_kills(), groups.cpu_quota()) == ([Memory(1000, 450)], 2, 1.5)


def test_version_1_as_docker_mounts_it(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/docker/a\n1:cpu,cpuacct:/docker/a\n0::/\n",
        "proc/self/mountinfo": "1 0 0:1 /docker/a /m rw - cgroup cgroup rw,memory\n"
        "2 0 0:2 /docker/a /c rw - cgroup cgroup rw,cpu,cpuacct\n",
        "m/memory.limit_in_bytes": "1000",
        "m/memory.usage_in_bytes": "900",
        "m/memory.stat": "inactive_file 1\ntotal_inactive_file 300",
        "c/cpu.cfs_quota_us": "-1",
        "c/cpu.cfs_period_us": "100000",
    }
    groups = Cgroups(write_files(tmp_path, files))
    assert (groups.memory(), groups.cpu_quota()) == ([Memory(1000, 400)], None)


def test_no_cgroups(tmp_path):
    assert (Cgroups(tmp_path).memory(), Cgroups(tmp_path).cpu_quota()) == ([], None)


def test_version_1_with_the_limit_on_a_parent_that_cannot_be_seen(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/ecs/task/a\n",
        "proc/self/mountinfo": "1 0 0:1 /ecs/task/a /m rw - cgroup cgroup rw,memory\n",
        "m/memory.limit_in_bytes": "9223372036854771712",
        "m/memory.usage_in_bytes": "900",
        "m/memory.stat": "hierarchical_memory_limit 2000",
    }
    assert Cgroups(write_files(tmp_path, files)).memory() == [Memory(2000, 1100)]
