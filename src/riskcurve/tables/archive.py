"""Zip archives, within the stated limits."""

import struct
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from riskcurve.core.errors import InputError
from riskcurve.tables import limits

ZIP = b"PK\x03\x04"
#: What `zipfile` raises on a damaged archive.
ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    struct.error,
)


def check_sizes(members: Sequence[zipfile.ZipInfo], path: Path) -> None:
    """Refuse an archive that says it unpacks to too much. Readers stop at the size it states."""
    sizes = [member.file_size for member in members]
    if max(sizes, default=0) > limits.MEMBER or sum(sizes) > limits.ARCHIVE:
        raise InputError(
            f"{path} unpacks to more than the limit of {limits.MEMBER // limits.MIB} MiB for one "
            f"member or {limits.ARCHIVE // limits.MIB:,} MiB in all."
        )
