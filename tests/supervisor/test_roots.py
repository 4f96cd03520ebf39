import pytest

from mms.core.errors import TooLarge
from mms.loading.roots import Roots
from mms.settings.server import Settings
from tests.support.packing import write_files


def test_a_tree_too_large_to_check_is_refused(tmp_path):
    write_files(tmp_path, {"a/1": "", "a/2": "", "b/3": ""})
    roots = Roots(Settings(), [])
    roots.require_contents(tmp_path, max_entries=5)
    with pytest.raises(TooLarge, match="more than 4 files"):
        roots.require_contents(tmp_path, max_entries=4)
