from collections import Counter

from mms.ipc import metric_files
from mms.ipc.metric_files import MetricFiles, Series


def count_once(writer, names):
    cells = [writer.cells(Series("counter", name)) for name in names]
    for each in cells:
        each[0] += 1
    return writer, cells


def totals(folder):
    found = Counter()
    for series, (value,) in metric_files.read(folder):
        found[series.name] += value
    return found


def test_a_successor_counts_on_in_the_same_files(tmp_path):
    names = [f"series_{number}" for number in range(200)]
    count_once(MetricFiles(tmp_path), names)
    files = set(tmp_path.iterdir())
    for _ in range(4):
        count_once(MetricFiles(tmp_path), names)
    assert totals(tmp_path) == dict.fromkeys(names, 5)
    assert set(tmp_path.iterdir()) == files


def test_living_writers_never_share_a_file(tmp_path):
    living = [count_once(MetricFiles(tmp_path), ["a", name]) for name in "bc"]
    assert totals(tmp_path) == {"a": 2, "b": 1, "c": 1}
    assert len(list(tmp_path.iterdir())) == len(living)
