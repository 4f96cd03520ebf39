import json

import pytest

from mms.core.errors import BadRequest
from mms.jobs.csv_inputs import rows


def read(text):
    return [json.loads(each) for each in rows(None, "a.csv", [text.encode()], 1000)]


@pytest.mark.parametrize("title", ["Report,,\n", "Report\n\n", "Report,,\n,,\nMarch,,\n"])
def test_a_title_above_the_header_is_skipped(title):
    assert read(f"{title}id,age,city\n007,41,Bonn\n") == [{"id": "007", "age": "41", "city": "Bonn"}]


def test_a_first_row_of_data_is_no_title():
    assert read("5,,\n6,7,8\n") == [["5", "", ""], ["6", "7", "8"]]


def test_values_under_no_name_are_not_dropped():
    assert read(",age,\n0,41,\n") == [{"age": "41"}]
    with pytest.raises(BadRequest, match="line 2, has a value in column 3, which line 1 does not name"):
        read("Details,Values,\nid,age,city\n007,41,Bonn\n")


def test_with_no_header_the_commonest_width_holds():
    with pytest.raises(BadRequest, match="line 1, has 2 fields, but line 2 has 3"):
        read("1,2\n1,2,3\n4,5,6\n")
