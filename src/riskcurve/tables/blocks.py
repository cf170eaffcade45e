"""Text files, handed to polars a block at a time so that memory stays flat."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from riskcurve.core.errors import InputError
from riskcurve.tables import limits
from riskcurve.tables.text import decoding

BLOCK = 1 << 20
_PIECE = 1 << 16  # decoded at a time, which is few enough bytes to stay in the processor's cache


@dataclass(frozen=True)
class TextBlocks:
    """A file as it stood when it was opened. What is added to it later is not read."""

    name: Path
    path: Path  # absolute, since the rows may be read after the working folder has changed
    size: int
    encoding: str

    @classmethod
    def of(cls, path: Path, encoding: str) -> "TextBlocks":
        """The file at this path, now."""
        return cls(path, path.resolve(), path.stat().st_size, encoding)

    def blocks(self, scale: int = 1) -> Iterator[bytes]:
        """The text as UTF-8 without byte-order marks, in blocks that end where a line does.

        Each has about `scale` times BLOCK characters.
        """
        pieces: list[bytes] = []
        size = line = 0  # characters in the pieces, and in their last line
        step = min(_PIECE, BLOCK, limits.LINE)
        with decoding(self.name, self.encoding), self.path.open("rb") as file:
            decoder = codecs.getincrementaldecoder(self.encoding)()
            for start in range(0, self.size, step):
                text = decoder.decode(file.read(min(step, self.size - start)))
                end = text.rfind("\n") + 1 or text.rfind("\r", 0, -1) + 1
                if line + (text.find("\n") + 1 or end or len(text)) > limits.LINE:
                    raise InputError(
                        f"{self.name} has a line longer than the limit of {limits.LINE:,} "
                        "characters."
                    )
                size, line = size + len(text), len(text) - end if end else line + len(text)
                if end and size >= scale * BLOCK:
                    yield _joined([*pieces, text[:end].encode()])
                    pieces, text, size = [], text[end:], line
                pieces.append(text.encode())
            if size:
                yield _joined(pieces)
            decoder.decode(b"", final=True)

    def lazy(
        self, names: Sequence[str], frames: Callable[[list[str]], Iterator[pl.DataFrame]]
    ) -> pl.LazyFrame:
        """Text columns from `frames`, which is told which of them a query needs."""
        schema = dict.fromkeys(names, pl.String)
        if self.size <= BLOCK:
            return pl.concat([pl.DataFrame(schema=schema), *frames(list(names))]).lazy()

        def source(
            columns: list[str] | None, keep: pl.Expr | None, limit: int | None, _batch: int | None
        ) -> Iterator[pl.DataFrame]:
            for frame in frames(columns or list(names)):
                if limit is not None:
                    frame, limit = frame.head(limit), max(limit - frame.height, 0)
                yield frame if keep is None else frame.filter(keep)
                if limit == 0:
                    return

        return register_io_source(source, schema=schema)


def _joined(pieces: list[bytes]) -> bytes:
    block, mark = b"".join(pieces), codecs.BOM_UTF8
    # One byte is far quicker to look for than four.
    return block.removeprefix(mark).replace(b"\n" + mark, b"\n") if mark[0] in block else block
