"""Members of a zip archive that uses zstd, or whose writer died before it wrote the directory."""

import mmap
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import zstandard

from riskcurve.core.errors import InputError
from riskcurve.core.values import Notice
from riskcurve.tables.archive import ZIP, ZIP_ERRORS, check_sizes
from riskcurve.tables.text import cut_off

# The local file header of APPNOTE.TXT 4.3.7: method, CRC, both sizes, and two lengths.
_HEADER = struct.Struct("<8xH4xIIIHH")
_ZIP64 = 0xFFFFFFFF
_ZSTD = 93  # which `zipfile` reads only from Python 3.14


def members(
    path: Path, prefixes: tuple[str, ...], notices: list[Notice]
) -> Iterator[tuple[str, bytes]]:
    """Each member whose name has one of the prefixes, in their order. The last of a name counts."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                with zipfile.ZipFile(file) as archive:
                    listed = archive.infolist()
            except zipfile.BadZipFile:
                listed = list(_complete_members(data))
                notices.append(cut_off(path))
            latest = {member.filename: member for member in listed}
            wanted = [latest[name] for p in prefixes for name in latest if name.startswith(p)]
            check_sizes(wanted, path)
            for member in wanted:
                yield member.filename, _unpacked(data, member)
    except InputError:
        raise
    except (*ZIP_ERRORS, OverflowError, zstandard.ZstdError) as error:
        raise InputError(f"{path} is a damaged archive ({error}).") from None


def _complete_members(data: mmap.mmap) -> Iterator[zipfile.ZipInfo]:
    offset = 0
    while data[offset : offset + len(ZIP)] == ZIP and offset + _HEADER.size <= len(data):
        method, crc, packed, size, name_size, extra_size = _HEADER.unpack_from(data, offset)
        name_at = offset + _HEADER.size
        body_at = name_at + name_size + extra_size
        if packed == _ZIP64 and body_at <= len(data):
            size, packed = struct.unpack_from("<4xQQ", data, name_at + name_size)
        if not packed or body_at + packed > len(data):
            return
        member = zipfile.ZipInfo(data[name_at : name_at + name_size].decode())
        member.header_offset, member.compress_type, member.CRC = offset, method, crc
        member.compress_size, member.file_size = packed, size
        yield member
        offset = body_at + packed


def _unpacked(data: mmap.mmap, member: zipfile.ZipInfo) -> bytes:
    """At most one byte past the size that the member states is ever unpacked."""
    *_, name_size, extra_size = _HEADER.unpack_from(data, member.header_offset)
    start = member.header_offset + _HEADER.size + name_size + extra_size
    body, limit = data[start : start + member.compress_size], member.file_size + 1
    if member.compress_type == _ZSTD:
        body = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(limit)
    elif member.compress_type == zipfile.ZIP_DEFLATED:
        body = zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, limit)
    if len(body) != member.file_size or zlib.crc32(body) != member.CRC:
        raise zipfile.BadZipFile(f"{member.filename} does not match its size or checksum")
    return body
