import json

from hypothesis import given
from hypothesis import strategies as st

from mms.instance.conventions.mms_handle.batch import _parse_json

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(json_values)
def test_handlers_get_pythons_own_reading_of_json(value):
    text = json.dumps(value)
    assert repr(_parse_json(text)) == repr(json.loads(text))
