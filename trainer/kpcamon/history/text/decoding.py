"""The bytes of a text file → UTF-8."""

import codecs
from collections.abc import Iterable, Iterator

from kpcamon_agent.errors import InputError

# With more to choose from, a short header's "°C" is too often taken for Korean or Arabic.
CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030")
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", *CODE_PAGES]


def as_utf8(where: str, raw: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """The text with \\n for line ends. ASCII needs no decoding, and most history is nothing else."""
    decoder = None
    for block in raw:
        if decoder is None and (encoding or not block.isascii() or b"\0" in block[:4]):
            try:
                decoder = codecs.getincrementaldecoder(encoding or _encoding(block))("replace")
                "".encode(encoding or "ascii")
            except LookupError:
                raise InputError(f"{where}: {encoding!r} is no encoding; try utf-8 or cp1252") from None
        text = decoder.decode(block).encode(errors="replace") if decoder else block
        # A \r\n that is cut in two makes an empty row, and those are skipped.
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _encoding(block: bytes) -> str:
    """Judged by the first line that is not ASCII, so a header reads the same whatever is below it."""
    import chardet

    line = next(line for line in block.splitlines() if not line.isascii() or b"\0" in line[:4])
    return chardet.detect(line, include_encodings=ENCODINGS)["encoding"] or "utf-8"


def refuse_garbled(where: str, absent: Iterable[str], spare: Iterable[str]) -> None:
    """A model's sensor is not lost if a column has the same bytes, and only their decoding differs."""
    wanted = {raw: (name, encoding) for name in absent for raw, encoding in reversed([*_as_bytes(name)])}
    for column in spare if wanted else ():
        for raw, encoding in _as_bytes(column):
            if raw in wanted:
                name, trained = wanted[raw]
                raise InputError(
                    f"{where}: column {column!r} is the model's {name!r} in another encoding; "
                    f"give --encoding {trained} or, if the model's name is the garbled one, "
                    f"train again with --encoding {encoding}"
                )


def _as_bytes(name: str) -> Iterator[tuple[bytes, str]]:
    for encoding in () if name.isascii() else ("utf-8", *CODE_PAGES, "cp1250"):
        raw = name.encode(encoding, "replace")
        if raw.decode(encoding) == name:
            yield raw, encoding
