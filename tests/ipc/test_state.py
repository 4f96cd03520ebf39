import pickle
from pathlib import Path

import pytest

from mms.ipc.paths import Paths
from mms.ipc.state import InstanceRecord, ModelRecord, StateReader, StateWriter
from mms.settings.model import ModelSettings


def test_a_reader_sees_every_publication_at_once(tmp_path):
    writer, reader = StateWriter(Paths(tmp_path, tmp_path)), StateReader(Paths(tmp_path, tmp_path))
    for number in range(100):
        record = ModelRecord(
            "m", "m", "/m", "READY", ModelSettings(), instances=[InstanceRecord(number, 0, "READY")]
        )
        writer.publish(True, {"m": record.pack()})
        assert reader.current().models == {"m": record}


def test_only_built_in_types_are_read(tmp_path):
    paths = Paths(tmp_path, tmp_path)
    StateWriter(paths).publish(True, {})
    paths.instances.write_bytes(pickle.dumps(Path("anything")))
    with pytest.raises(pickle.UnpicklingError, match="only built-in"):
        StateReader(paths).current()
