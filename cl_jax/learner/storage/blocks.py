"""Bytes stored as blocks named by their hashes, so that versions share what is the same."""

import hashlib
import io
import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from cl_jax._util import atomic

_USUAL_WORDS = 2**12
_MOST_BLOCKS = 2048


class Damaged(Exception):
    """Says which file is at fault, and how."""


def checked(path: Path, sha256: str) -> bytes:
    try:
        content = path.read_bytes()
    except FileNotFoundError as error:
        raise Damaged(f"{path} is missing") from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise Damaged(f"{path} is damaged: its checksum is wrong")
    return content


def split(content: bytes) -> list[tuple[str, memoryview]]:
    """Gives each block's name and bytes, in order."""
    view = memoryview(content)
    cuts = [0, *_cuts(content), len(content)]
    blocks = [view[start:end] for start, end in itertools.pairwise(cuts)]
    return [(hashlib.sha256(block).hexdigest(), block) for block in blocks]


def _cuts(content: bytes) -> Iterator[int]:
    """Yields offsets that the bytes beside them decide, so an inserted row changes one block."""
    words = np.frombuffer(content, "<u4", len(content) // 4)
    usual = _USUAL_WORDS
    while len(words) > usual * _MOST_BLOCKS:
        usual *= 4
    shortest = usual // 4
    longest = usual * 4
    # The product scatters the words, and one in `usual` lands in the top of the range.
    marks = np.flatnonzero(words * np.uint32(2654435761) >= 2**32 - 2**32 // usual)
    marks = np.append(marks, len(words))
    cut = 0
    while cut + shortest < len(words):
        next_mark = int(marks[marks.searchsorted(cut + shortest)])
        cut = min(next_mark, cut + longest)
        if cut < len(words):
            yield 4 * cut


def write(folder: Path, blocks: Sequence[tuple[str, memoryview]]) -> None:
    """Writes the blocks that the folder lacks, or has in a damaged form."""
    folder.mkdir(exist_ok=True)
    for name, block in dict(blocks).items():
        path = folder / name
        if not (path.exists() and path.read_bytes() == bytes(block)):
            atomic.write(path, block, sync_folder=False)
    atomic.sync(folder)


def read(folder: Path, names: Sequence[str]) -> bytes:
    if not all(map(_is_name, names)):
        raise Damaged(f"{folder} has no block with such a name as the version lists")
    content = io.BytesIO()  # Unlike a join, this never holds the bytes twice.
    for name in names:
        content.write(checked(folder / name, name))
    return content.getvalue()


def keep_only(folder: Path, names: Collection[str]) -> None:
    """Deletes the other blocks, and any that was left half written."""
    for name in os.listdir(folder) if folder.exists() else ():
        if name not in names and _is_name(name.removeprefix(".").removesuffix(".tmp")):
            (folder / name).unlink(missing_ok=True)


def _is_name(name: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", name))
