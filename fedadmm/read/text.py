"""A file's bytes, and its text as UTF-8 with Unix line ends whatever it was saved as."""

import codecs
import io
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from fedadmm.errors import InputError, Notes
from fedadmm.options.reading import TableOptions
from fedadmm.read.limits import check_file_size

_BLOCK = 1 << 24


def read_bytes(path: str) -> bytes:
    """The content of a file, decompressed if it is compressed."""
    from xopen import xopen

    try:
        # xopen would trust a suffix, so it gets the file without its name.
        with open(path, "rb") as named, open(named.fileno(), "rb", closefd=False) as file:
            check_file_size(path, os.fstat(file.fileno()).st_size)
            stream = xopen(file, "rb", threads=0)
            if stream is file and os.path.isfile(path):
                return Path(path).read_bytes()
            return _drained(path, stream)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; give a file.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _drained(path: str, stream: BinaryIO) -> bytes:
    """Read a stream of unknown length, and stop as soon as it would not fit in memory."""
    content = io.BytesIO()
    while True:
        try:
            block = stream.read(_BLOCK)
        except Exception as error:  # each decompressor has errors of its own
            raise InputError(f"{path} is damaged ({error}). Copy it again.") from None
        if not block:
            return content.getvalue()
        content.write(block)
        check_file_size(path, content.tell())


def _named_encoding(options: TableOptions | None) -> str | None:
    named = options.encoding if options else None
    try:
        return named and codecs.lookup(named).name
    except LookupError:
        raise InputError(f"--encoding is {named!r}; give a name such as cp1250.") from None


def in_encoding(path: str, options: TableOptions | None, read: Callable[[str | None], Any]) -> Any:
    """`read` a format that declares its encoding. --encoding overrides that, unless it is UTF-8."""
    named = _named_encoding(options)
    for encoding in ("utf-8", named) if named else (None,):
        with suppress(UnicodeError):
            return read(encoding)
    raise InputError(
        f"The text in {path} is not in {named or 'the encoding that it declares'}. Export it in "
        "UTF-8" + (", or name its --encoding, such as cp1252." if options else ".")
    )


def as_text(path: str, data: bytes, notes: Notes, options: TableOptions | None) -> bytes:
    """`data` as valid UTF-8 with ``\\n`` line ends and no byte-order mark.

    The encoding in `options` is for data that are no kind of Unicode, so it serves all files.
    """
    from bs4.dammit import UnicodeDammit

    if not data.removeprefix(codecs.BOM_UTF8):
        return b""
    named = _named_encoding(options)
    other = named or "cp1252"
    # Tables are not prose, so the first encoding that fits counts, and not the likeliest.
    candidates = [json.detect_encoding(data), other]
    found = UnicodeDammit(data, user_encodings=candidates)
    text, encoding = found.unicode_markup or "", found.original_encoding
    marked = found.detector.sniffed_encoding  # by a byte-order mark
    fits = encoding in ([marked] if marked else candidates)
    binary = text[:4096].rstrip("\0").count("\0") > 1  # one may be a stray
    remedy = "export it as CSV in UTF-8" + (", or name its --encoding." if options else ".")
    if not fits or found.contains_replacement_characters or binary:
        raise InputError(f"{path} is not text, or not readable text in {other}; {remedy}")
    if encoding == other and not named:
        notes.say(f"{path} is not UTF-8 and was read as Windows-1252; if wrongly, {remedy}")
    if marked or encoding != "utf-8":
        data = text.lstrip("\ufeff").encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
