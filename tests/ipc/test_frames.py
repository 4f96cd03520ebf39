import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mms.ipc.frames import Channel, FrameError, pack_head

headers = st.dictionaries(st.text(max_size=5), st.text(max_size=20) | st.integers(0, 2**53), max_size=4)


class Trickle:
    """A socket that delivers its bytes in pieces of at most `step`."""

    def __init__(self, data, step):
        self.data, self.step = data, step

    def recv(self, size):
        size = min(size, self.step)
        piece, self.data = self.data[:size], self.data[size:]
        return piece


@given(st.lists(st.tuples(headers, st.binary(max_size=200)), max_size=5), st.integers(1, 500))
def test_frames_survive_any_split(frames, step):
    channel = Channel(Trickle(b"".join(pack_head(header, len(body)) + body for header, body in frames), step))
    assert [channel.receive() for _ in frames] == frames
    with pytest.raises(FrameError):
        channel.receive()


@given(headers, st.binary(max_size=20), st.data())
def test_a_damaged_frame_is_a_frame_or_a_frame_error(header, body, data):
    damaged = bytearray(pack_head(header, len(body)) + body)
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(FrameError):
        assert isinstance(Channel(Trickle(bytes(damaged), 7)).receive()[0], dict)
