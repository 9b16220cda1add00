"""What the relay and the reporter tell each other: a tag, a length, and that many bytes."""

import struct
from collections.abc import Iterator
from typing import IO

# The relay sends a line from the client, a line to it, our request's id with its reply, or why the server ended.
FROM_CLIENT, TO_CLIENT, REPLY, ENDED = b"C", b"S", b"R", b"E"
# The reporter sends a request for the server, or a warning about something that the user must put right.
REQUEST, WARNING = b"Q", b"!"
_HEAD = struct.Struct("!c?I")


def packed(tag: bytes, data: bytes, whole: bool = True) -> bytes:
    return _HEAD.pack(tag, whole, len(data)) + data


def unpacked(pipe: IO[bytes]) -> Iterator[tuple[bytes, bytes, bool]]:
    while len(head := pipe.read(_HEAD.size)) == _HEAD.size:
        tag, whole, size = _HEAD.unpack(head)
        if len(data := pipe.read(size)) < size:
            return
        yield tag, data, whole
