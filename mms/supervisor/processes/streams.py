"""Frames over asyncio streams."""

import asyncio

from mms.ipc import frames
from mms.ipc.frames import FrameError, Header


async def receive(reader: asyncio.StreamReader) -> Header:
    """The supervisor is only ever sent headers."""
    try:
        header_size, _ = frames.unpack_sizes(await reader.readexactly(frames.PREFIX.size))
        return frames.unpack_header(await reader.readexactly(header_size))
    except asyncio.IncompleteReadError:
        raise FrameError("the connection was closed") from None


def send(writer: asyncio.StreamWriter, header: Header, body: bytes = b"") -> None:
    writer.write(frames.pack_head(header, len(body)) + body)
