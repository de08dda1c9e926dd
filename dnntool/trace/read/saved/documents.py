"""Takes the text out of notebooks, HTML or XML pages, and mails."""

import codecs
import email
import email.policy
import json
from collections.abc import Iterator
from email.message import EmailMessage
from html.parser import HTMLParser
from io import BufferedReader
from typing import Any

from dnntool.trace.formats.markers import MARKER_TAIL

MAX_BYTES = 256 << 20  # of a notebook or a mail, which is parsed whole
_INLINE_TAGS = {"a", "b", "code", "em", "font", "i", "mark", "s", "span", "strong", "u", "wbr"}
_HIDDEN_TAGS = {"script", "style", "template", "textarea", "title"}


def notebook_parts(content: bytes) -> Iterator[tuple[str, bytes]]:
    """Yields what the cells printed or quote. Broken JSON is yielded as it is."""
    try:
        text = "".join(_cell_text(cell) for cell in json.loads(content)["cells"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        yield "", b"," + content  # the comma keeps it from being taken for a notebook again
    else:
        yield "", text.encode(errors="replace")


def _cell_text(cell: dict[str, Any]) -> str:
    streams: dict[str | int, list[str]] = {}  # a stream's outputs may end in the middle of a line
    for index, output in enumerate(cell.get("outputs", [])):
        text = output.get("text") or output.get("data", {}).get("text/plain", "")
        streams.setdefault(output.get("name", index), []).append("".join(text))
    texts = ["".join(pieces) for pieces in streams.values()]
    source = "".join(cell.get("source", ""))
    if MARKER_TAIL in source and not any(MARKER_TAIL in text for text in texts):
        texts.append(source)
    return "".join(text.removesuffix("\n") + "\n" for text in texts if text)


def mail_parts(content: bytes) -> Iterator[tuple[str, bytes]]:
    """Yields the body, in one of its alternative forms, and each attachment."""
    yield from _parts(email.message_from_bytes(content, policy=email.policy.default))


def _parts(message: EmailMessage) -> Iterator[tuple[str, bytes]]:
    if message.is_multipart():
        parts = list(message.iter_parts())
        for part in parts[:1] if message.get_content_subtype() == "alternative" else parts:
            yield from _parts(part)  # type: ignore[arg-type]
    elif isinstance(content := message.get_payload(decode=True), bytes):
        if name := message.get_filename(""):
            yield name, content
        elif b"verbose" in content:
            yield "", content


def page_text(stream: BufferedReader) -> Iterator[bytes]:
    """Yields the text that a browser would show, with the cells of a row joined by tabs."""
    page, decoder = _Page(), codecs.getincrementaldecoder("utf-8")("replace")
    shows_records = False
    while True:
        data = stream.read1(1 << 20)
        page.feed(decoder.decode(data.replace(b"\0", b"")))
        if not data:
            page.close()
        text, page.shown = "".join(page.shown), []
        shows_records |= "verbose" in text
        if text:
            yield text.encode()
        if not data:
            break
    if not shows_records:  # a page that shows its text often has a hidden copy of it too
        hidden = ("".join(pieces) for pieces in page.hidden)
        yield next((text for text in hidden if MARKER_TAIL in text), "").encode()


class _Page(HTMLParser):
    """Keeps the file's line breaks, and adds one where only a tag separates two lines."""

    def __init__(self) -> None:
        super().__init__()
        self.shown: list[str] = []
        self.hidden: list[list[str]] = []
        self._is_hidden = self._is_between_cells = self._needs_break = self._has_text = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _HIDDEN_TAGS:
            self._is_hidden = True
            self.hidden.append([])
        elif tag in ("td", "th"):
            self._is_between_cells = False
            if self._needs_break:
                self.handle_data("\n")
        elif tag not in _INLINE_TAGS:
            self._needs_break = self._has_text

    def handle_endtag(self, tag: str) -> None:
        if tag in _HIDDEN_TAGS:
            self._is_hidden = False
        elif tag in ("td", "th"):
            self.shown.append("\t")
            self._is_between_cells = True
        elif tag not in _INLINE_TAGS:
            self._needs_break, self._is_between_cells = self._has_text, False

    def handle_data(self, data: str) -> None:
        if self._is_hidden:
            self.hidden[-1].append(data)
            data = "\n" * data.count("\n")
        if data and not (self._is_between_cells and data.isspace()):
            if self._needs_break and not data.startswith(("\n", "\r")):
                self.shown.append("\n")
            self.shown.append(data)
            self._needs_break, self._has_text = False, not data.endswith("\n")

    def unknown_decl(self, data: str) -> None:
        self.handle_data(data.removeprefix("CDATA["))
