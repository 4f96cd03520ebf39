import pytest

from mms.core.errors import Error
from mms.core.logs import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("get https://me:secret@host/a?sig=1 failed", "get https://***@host/a?*** failed"),
        ("'s3://b/k?x=1', 's3://b/l'", "'s3://b/k?***', 's3://b/l'"),
        ("s3://b/k,http://host/a?sig=1", "s3://b/k,http://host/a?***"),
        (f"http://host/{'a' * 3000}?sig=1", f"http://host/{'a' * 3000}?***"),
        ("is s3://b/k there?", "is s3://b/k there?"),
    ],
    ids=range(5),
)
def test_urls_lose_their_secrets(text, shown):
    assert redact(text) == shown


def test_a_shortened_message_is_not_shortened_again():
    error = Error("a" * 10**6)
    assert len(error.message) <= 16 * 1024
    assert error.reworded(error.message).message == error.message
