"""The sizes that are refused at once rather than choked on. docs/files.md lists them."""

ROW_CHARACTERS = 1_000_000
LABEL_CHARACTERS = 500
NESTING = 64
FOLDER_DEPTH = 16
CLASSES = 10_000
# A JSON document or a workbook, unlike a CSV or JSON Lines file, is held in memory.
DOCUMENT_BYTES = 1_000_000_000
ARCHIVE_FILES = 200_000
# In a document, a longer sentence is cut, and further pairs of one sentence are left out.
SENTENCE_CHARACTERS = 2000
PAIRS = 200
# The digits of a score after the point.
DIGITS = 4
