"""A file's bytes, and its text as UTF-8 with Unix line ends whatever it was saved as."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from fedadmm.errors import InputError, Notes
from fedadmm.options.reading import TableOptions
from fedadmm.read.limits import LONGEST_LINE, check_memory

_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[..., Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\x00",): lzma.open,
}
_BLOCK = 1 << 24
_GARBLED = re.compile(r"\Aï»¿|\Aÿþ|\Aþÿ|(\x00[^\x00]){4}|\x00[\x01-\x06]".encode())
"""A byte-order mark or UTF-16 read byte by byte, or binary data."""
_MOST_MESS = 2.5  # tables stay below it; UTF-16 that is read byte by byte reaches about 4


def read_bytes(path: str) -> bytes:
    """The content of a file, decompressed if it is gzip, bzip2 or xz."""
    with opened(path) as file:
        return whole_content(path, file)


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """The same content, to be read in any order. Only a pipe or an archive is held in memory."""
    try:
        with open(path, "rb") as file:
            yield _decompressed(path, file if os.path.isfile(path) else _drained(path, file))
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; give a file.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def whole_content(path: str, file: BinaryIO) -> bytes:
    check_file_size(path, file.seek(0, os.SEEK_END))
    file.seek(0)
    return file.read()


def _decompressed(path: str, file: BinaryIO) -> BinaryIO:
    head = file.read(16)
    file.seek(0)
    for magic, opener in _DECOMPRESSORS.items():
        if head.startswith(magic):
            try:
                return _drained(path, opener(file))
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise InputError(f"{path} is damaged ({error}). Copy it again.") from None
    return file


def check_file_size(path: str, size: int, cells: float = 0) -> None:
    """Refuse a file whose text and cells, or whose `cells` and their numbers, would not fit."""
    remedy = "Give a folder with one file per device, and spread the ranks over several hosts."
    check_memory(max(2.5 * size, size + 16 * cells), f"Reading {path}", remedy)


def _drained(path: str, stream: Any) -> BinaryIO:
    """Read a stream of unknown length, and stop as soon as it is past a limit."""
    content = io.BytesIO()
    while block := stream.read(_BLOCK):
        if content.tell() > _BLOCK and len(block) == _BLOCK and b"\n" not in block:
            raise _long_line(path)
        content.write(block)
        check_file_size(path, content.tell())
    return io.BytesIO(content.getvalue())


def as_text(path: str, data: bytes, notes: Notes, options: TableOptions | None) -> bytes:
    """`data` as valid UTF-8 with ``\\n`` line ends and no byte-order mark.

    The encoding in `options` is for data that are no kind of Unicode, so it serves all files.
    """
    from charset_normalizer import from_bytes

    named = options.encoding if options else None
    try:
        other = codecs.lookup(named or "cp1252").name.replace("-", "_")
    except LookupError:
        raise InputError(f"--encoding is {named!r}; give a name such as cp1250.") from None
    # Tables are not prose, so the order of the candidates decides, and not how tidy each looks.
    order = {"utf_8": 0, "utf_16": 0, "utf_32": 0, "utf_16_le": 2, "utf_16_be": 2}
    found = from_bytes(
        data, cp_isolation=[*order, other], threshold=_MOST_MESS, preemptive_behaviour=False
    )
    readings = (one for match in found for one in (match, *match.submatch))
    match = min(readings, key=lambda match: order.get(match.encoding, 1), default=None)
    remedy = "export it as CSV in UTF-8" + (", or name its --encoding." if options else ".")
    if match is not None:
        text = data if match.encoding == "utf_8" else str(match).encode()
    # Most bytes pass for UTF-16 or Windows-1252, so a reading that garbles them is refused.
    if match is None or _GARBLED.search(text, 0, 4096) or (b"\n" in data and b"\n" not in text):
        raise InputError(f"{path} is not text, or not readable text in {other}; {remedy}")
    if match.encoding not in order and not named:
        notes.say(f"{path} is not UTF-8 and was read as Windows-1252; if wrongly, {remedy}")
    while text.startswith(codecs.BOM_UTF8):
        text = text.removeprefix(codecs.BOM_UTF8)
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def line_count(text: bytes) -> float:
    """An estimate from the first lines."""
    return text.count(b"\n", 0, LONGEST_LINE) * max(len(text) / LONGEST_LINE, 1)


def check_line_lengths(path: str, text: bytes) -> None:
    start = 0
    while start + LONGEST_LINE < len(text):
        end = text.rfind(b"\n", start, start + LONGEST_LINE + 1)
        if end < 0:
            line = text.count(b"\n", 0, start) + 1
            raise _long_line(f"{path}, line {line},")
        start = end + 1


def _long_line(place: str) -> InputError:
    return InputError(
        f"{place} runs for more than {LONGEST_LINE >> 20} MiB without a line break, which is the "
        "limit. Check that this is the right file."
    )
