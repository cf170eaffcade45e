"""How large an input may be. docs/reference/formats.md states the same figures."""

MIB = 1 << 20

LINE = 64 * MIB  # characters in one line, or in one quoted field
COLUMNS = 2_000
DOCUMENT = 1024 * MIB  # a JSON file, which is parsed whole
MEMBER = 256 * MIB  # one unpacked member of an archive
ARCHIVE = 8192 * MIB  # all of its members
SHEET_CELLS = 50_000_000  # rows times columns of a worksheet
COUNT = 10**12  # attempts of one behaviour
