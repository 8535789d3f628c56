"""The bytes of a text file → UTF-8."""

import codecs
import re
from collections.abc import Iterator

from kpcamon_agent.errors import InputError

# With more to choose from, a short header's "°C" is too often taken for Korean or Arabic.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp1251", "cp932", "gb18030"]


def as_utf8(where: str, raw: Iterator[bytes], encoding: str | None, notes: list[str]) -> Iterator[bytes]:
    """The text with \\n for line ends. ASCII needs no decoding, and most history is nothing else."""
    decoder = None
    for block in raw:
        if decoder is None and (encoding or not block.isascii() or b"\0" in block[:4]):
            try:
                decoder = codecs.getincrementaldecoder(encoding or _detect(block, notes))("replace")
                "".encode(encoding or "ascii")
            except LookupError:
                raise InputError(f"{where}: {encoding!r} is no encoding; try utf-8 or cp1252") from None
        text = decoder.decode(block).encode(errors="replace") if decoder else block
        # A \r\n that is cut in two makes an empty row, and those are skipped.
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _detect(block: bytes, notes: list[str]) -> str:
    """chardet judges by language, so it gets the header's foreign words, without the figures around them."""
    import chardet

    line = next(line for line in block.splitlines() if re.search(rb"[^\x01-\x7f]", line))
    words = b" ".join(word for word in re.split(rb"[\s,;]", line) if not word.isascii())
    found = chardet.detect(words or line, include_encodings=ENCODINGS)["encoding"] or "utf-8"
    if not found.lower().startswith("utf"):
        notes.append(f"the text is read as {found}; if a name is garbled, give --encoding")
    return found
