"""Finds the rows and fields of delimited text, where quotes may hide delimiters and line ends."""

import re
from collections.abc import Generator

from oarlock.data.tables.buffers import Padded
from oarlock.data.tables.scans import has_strict_quotes
from oarlock.data.text_blocks import MAX_LINE_BYTES


class Splitter:
    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter.encode()
        self._spaces = b" \t\v\f\x1c\x1d\x1e\x1f".replace(self.delimiter, b"")
        mark = re.escape(self.delimiter)
        pad = b"" if delimiter == " " else b" *+"
        quoted = rb'%b"((?:[^"]++|"")*+)"%b(?=[%b\n])' % (pad, pad, mark)
        # Text that only starts with a quotation, such as `"Heroes" live`, is kept as written.
        bare = rb'((?:(?!%b")|%b"[^"%b\n]*+"(?!"))[^%b\n]*+)' % (pad, pad, mark, mark)
        self._field = re.compile(rb"(?:%b|%b)[%b\n]" % (quoted, bare, mark))
        field = rb"(?>%b|%b)" % (quoted.replace(b'"((', b'"(?:('), bare.replace(b"((", b"(?:(", 1))
        row = rb"%b(?:%b%b)*+\n" % (field, mark, field)
        self._row = re.compile(row)
        self._rows = re.compile(rb'(?:[^"\n]*+\n|%b)*+' % row)

    def whole(self, lines: Padded) -> int:
        """The length of `lines` without a last row whose quote is still open."""
        if has_strict_quotes(lines, self.delimiter):
            return len(lines)
        text, end = bytes(lines), 0
        while (rows := self._rows.match(text, end)) and len(text) - (end := rows.end()) > MAX_LINE_BYTES:
            end = text.index(b"\n", end) + 1
        return end

    def rows(self, text: bytes) -> Generator[tuple[int, bytes, bool]]:
        """Each row's line (the first is 0), its text, and whether its quotes close. Bare blank rows are left out."""
        start = line = 0
        filler = self.delimiter + self._spaces
        while start < len(text):
            end, closed, lines = text.index(b"\n", start), True, 1
            if b'"' in (row := text[start:end]):
                if match := self._row.match(text, start):
                    end = match.end() - 1
                    row = text[start:end]
                    lines += row.count(b"\n")
                closed = match is not None
            if row.strip(filler):
                yield line, row, closed
            start, line = end + 1, line + lines

    def fields(self, row: bytes) -> list[str]:
        """The trimmed fields of a row whose quotes close."""
        if b'"' not in row:
            fields = row.decode().split(self.delimiter.decode())
            bare = row.isascii() and row.translate(None, self._spaces) == row
            return fields if bare else list(map(str.strip, fields))
        found = self._field.findall(row + b"\n")
        return [(bare or quoted.replace(b'""', b'"')).decode().strip() for quoted, bare in found]

    def joined(self, fields: list[str]) -> bytes:
        return self.delimiter.join(b'"%b"' % field.encode().replace(b'"', b'""') for field in fields)
