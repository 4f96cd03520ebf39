import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mms.payloads.user_json import parse_json

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(json_values)
def test_handlers_get_pythons_own_reading_of_json(value):
    text = json.dumps(value)
    assert repr(parse_json(text)) == repr(json.loads(text))


@pytest.mark.parametrize("leaf", ["1", "NaN", json.dumps('[[{\\"]' * 99), json.dumps("]]}\\")])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"]": ', "}"), ('["\\\\", ', ", []]")])
def test_nesting_ends_at_100_levels(opening, closing, leaf):
    def nested(levels):
        levels -= closing.count("[")
        return opening * levels + leaf + closing * levels

    assert repr(parse_json(nested(100))) == repr(json.loads(nested(100)))
    for levels in (101, 900, 100_000):
        with pytest.raises(ValueError, match="nested more than 100 deep"):
            parse_json(nested(levels))
