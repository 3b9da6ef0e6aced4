"""Splitting the byte stream of a watch into events."""

from collections.abc import Iterator

import msgspec

from lbsync.util.decoding import UNREADABLE

MAX_LINE = 32 * 2**20
"""etcd takes objects of 1.5 MiB, and JSON can spell a byte in six."""


class BrokenStream(ValueError):
    """The stream holds something that is not an event, so the rest of it cannot be trusted."""


class WatchEvent(msgspec.Struct):
    """One line of a watch, with its object not yet decoded."""

    type: str
    object: msgspec.Raw


_decode = msgspec.json.Decoder(WatchEvent).decode


class Framer:
    """Turns chunks into events. A last line without its newline was cut off, and is not an event."""

    def __init__(self) -> None:
        self._partial = bytearray()

    @property
    def mid_line(self) -> bool:
        return bool(self._partial.strip())

    def feed(self, chunk: bytes) -> Iterator[WatchEvent]:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        for line in lines:
            if line.strip():
                yield _event(line)
        if len(self._partial) > MAX_LINE:
            raise BrokenStream("a line is longer than any object can be")


def _event(line: bytes) -> WatchEvent:
    try:
        return _decode(line)
    except UNREADABLE as error:
        raise BrokenStream(f"a line is not a watch event ({error})") from error
