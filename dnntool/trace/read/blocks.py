"""Gathers bytes into blocks of whole lines. Where a block ends depends on the content alone."""

from collections.abc import Callable, Iterator

from dnntool.errors import DnntoolError
from dnntool.trace.formats.last_line import ends_inside_a_time
from dnntool.trace.formats.markers import MARKER_TAIL

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 32 << 20
_MAX_ROOM = MAX_LINE_BYTES + 2  # with the line breaks before and after
_FIRST_ROOM = 1 << 18  # a small log does not pay for a large buffer
_LOOKAHEAD = 1 << 16  # so that no block is too small to show a terminal's width
_SPARES = 8
_GROWTH = 8  # a log of a few megabytes does not pay for a whole block either


class LineTooLong(DnntoolError):
    pass


def _is_unused(buffer: bytearray) -> bool:
    """Tells whether no view of `buffer` is left, since only then can it be resized."""
    try:
        buffer.append(0)
    except BufferError:
        return False
    buffer.pop()
    return True


class Blocks:
    """Collects bytes into blocks. Each starts with the line break that ended the one before."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._full = size + min(size, _LOOKAHEAD)
        self._spares: list[bytearray] = []
        self._begin(b"\n", min(self._full, _FIRST_ROOM))

    def read(self, read_into: Callable[[memoryview], int], name: str) -> Iterator[memoryview]:
        while count := read_into(memoryview(self._buffer)[self._filled :]):
            self._accept(count)
            while self._filled == len(self._buffer):
                content = memoryview(self._buffer)
                if end := self._block_end():
                    self._begin(content[end:], self._full)
                    yield content[:end]
                elif len(content) < _MAX_ROOM:
                    limit = self._full if len(content) < self._full else _MAX_ROOM
                    self._begin(content, min(_GROWTH * len(content), limit))
                else:
                    self._begin(b"\n", _FIRST_ROOM)
                    raise LineTooLong(
                        f"{name} has a line longer than {MAX_LINE_BYTES >> 20} MiB; "
                        "it does not look like a log"
                    )

    def peek_rest(self, *, whole_lines: bool) -> memoryview:
        end = self._buffer.rfind(b"\n", 0, self._filled) if whole_lines else self._filled
        rest = memoryview(self._buffer)[:end]
        if not whole_lines and ends_inside_a_time(rest):
            return memoryview(bytes(rest) + "…".encode())  # the parser takes that for damage
        return rest

    def take_rest(self) -> memoryview:
        rest = self.peek_rest(whole_lines=self._buffer.endswith(b"\n", 0, self._filled))
        self._begin(b"\n", min(self._full, _FIRST_ROOM))
        return rest

    def _begin(self, content: bytes | memoryview, room: int) -> None:
        room = max(room, len(content))
        # Fresh memory costs more than reading into it, so buffers that nobody holds are reused.
        spare = (b for b in self._spares if len(b) == room and _is_unused(b))
        buffer = next(spare, None) or bytearray(room)
        if room == self._full and not any(buffer is other for other in self._spares):
            self._spares = [*self._spares[-_SPARES:], buffer]
        buffer[: len(content)] = content
        self._buffer, self._filled = buffer, len(content)

    def _accept(self, count: int) -> None:
        # Records are ASCII, so this also reads UTF-16 and UTF-32, even mixed into a UTF-8 file.
        if self._buffer.find(0, self._filled, self._filled + count) >= 0:
            kept = self._buffer[self._filled : self._filled + count].translate(None, b"\0")
            count = len(kept)
            self._buffer[self._filled : self._filled + count] = kept
        self._filled += count

    def _block_end(self) -> int:
        """Returns the place of a line break before a record, so no wrapped record is split."""
        if self._filled < self._full:
            return 0
        buffer = self._buffer
        end = buffer.rfind(b"\n", 0, max(buffer.rfind(MARKER_TAIL.encode(), 0, self._size), 0))
        if end < 1:
            end = buffer.find(b"\n", self._size)
        return max(end if end > 0 else buffer.rfind(b"\n"), 0)
