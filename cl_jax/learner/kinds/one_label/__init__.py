"""One label a row, from a head that a method teaches."""
