"""The largest inputs that are taken. `docs/input.md` states them."""

LINE_CHARACTERS = 1_000_000
FILE_BYTES = 16 << 30  # of a file that is read whole, on disk and once unpacked
FILE_LINES = 200_000_000
WORKBOOK_BYTES = 512 << 20  # unpacked
SHEET_ROWS = 1_048_576  # Excel's own limit
SHEET_COLUMNS = 256  # later ones are not read
