"""20 Newsgroups (Lang; the "bydate" split by Rennie), in ten tasks of two groups."""

import dataclasses
import functools
import hashlib
import math
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from cl_jax.core.groups import rank_in_class
from cl_jax.data.benchmarks import sources
from cl_jax.data.example import Benchmark, Example
from cl_jax.runtime.errors import UserError, warn

_ARCHIVE = "20news-bydate.tar.gz"
_DOWNLOAD = (
    "https://ndownloader.figshare.com/files/5975967",
    "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
)
_COUNTS = {"train": 11314, "test": 7532}
# Task t is groups 2t and 2t + 1 in alphabetical order. Each digit is a task.
_ORDERS = ("0123456789", "4627359081", "8470125963", "2076953481", "9602147538", "1097286354")
_MEMBER = re.compile(r"(?:.*/)?20news-bydate-(train|test)/([^/.][^/]*)/([^/.][^/]*)")
_WORD = re.compile(r"[^\W\d_]{2,}")
_QUOTE_MARKS = (">", "|", "In article", "Quoted from")
_ATTRIBUTIONS = ("writes in", "writes:", "wrote:", "says:", "said:")

Message = tuple[str, str, str]  # Split, group, file name.


def body(message: str) -> str:
    """A message without its header, its last block (mostly a signature) and its quoted lines.

    These name the group or the author, and would let a model skip the text. The rules are the
    usual ones for this data set, so that figures compare with those made through scikit-learn.
    """
    text = message.partition("\n\n")[2]
    lines = text.strip().split("\n")
    breaks = [number for number, line in enumerate(lines) if not line.strip().strip("-")]
    lines = lines[: breaks[-1]] if breaks and breaks[-1] else text.split("\n")
    return "\n".join(line for line in lines if not _is_quote(line)).strip()


def _is_quote(line: str) -> bool:
    return line.startswith(_QUOTE_MARKS) or any(phrase in line for phrase in _ATTRIBUTIONS)


class Newsgroups(tfds.core.GeneratorBasedBuilder):
    """Builds the whole messages of an archive, or of a folder that holds it or its contents."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, source: Path) -> None:
        unpacked = (source / "20news-bydate-train").is_dir()
        self.source = source / _ARCHIVE if not unpacked and (source / _ARCHIVE).exists() else source
        # The hash is of the messages, so an archive, a repack and a folder of them all agree.
        digest = hashlib.sha256()
        for name, content in self._messages.items():
            digest.update(f"{name}{len(content)}".encode() + content)
        self.sha256 = digest.hexdigest()
        super().__init__(**sources.builder_options([self.sha256]))

    @functools.cached_property
    def _messages(self) -> dict[Message, bytes]:
        files = _read_folder(self.source) if self.source.is_dir() else _read_archive(self.source)
        messages = dict(sorted(files, key=lambda f: (*f[0][:2], len(f[0][2]), f[0][2])))
        for split in _COUNTS.keys() - {name[0] for name in messages}:
            raise UserError(
                f"{self.source} has no messages under 20news-bydate-{split}/. It must be "
                f"{_ARCHIVE}, or a folder that holds that archive or its contents."
            )
        return messages

    def _info(self) -> tfds.core.DatasetInfo:
        features = {name: tfds.features.Text() for name in ("group", "file", "text")}
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {split: self._generate_examples(split) for split in _COUNTS}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, str]]]:
        for number, ((its_split, group, file), content) in enumerate(self._messages.items()):
            if its_split == split:
                text = content.decode("latin-1").replace("\r\n", "\n")
                yield number, {"group": group, "file": file, "text": text}


def _read_folder(folder: Path) -> Iterator[tuple[Message, bytes]]:
    for path in folder.glob("20news-bydate-*/*/*"):
        if path.is_file() and (match := _MEMBER.fullmatch(path.as_posix())):
            yield (match[1], match[2], match[3]), path.read_bytes()


def _read_archive(path: Path) -> Iterator[tuple[Message, bytes]]:
    """Reads regular files into memory. Nothing is unpacked, so no member can write anywhere."""
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.startswith("/") or ".." in member.name.split("/"):
                    raise UserError(f"{path}: the member {member.name} points outside it.")
                match = _MEMBER.fullmatch(member.name)
                if match and member.isfile() and (file := archive.extractfile(member)):
                    yield (match[1], match[2], match[3]), file.read()
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged, or is not a tar archive.") from error


def load(
    directory: str | None, shots: int | None, clean: bool, words_only: bool = False
) -> Benchmark:
    """Messages left empty are dropped from training, but are kept and scored in the test set.

    `words_only` leaves out punctuation, digits and single letters, so that a short row holds more.
    """
    source = sources.local_copy("20newsgroups", directory)
    builder = Newsgroups(source or sources.download("20newsgroups", {_ARCHIVE: _DOWNLOAD}))
    records = sources.prepared_splits(builder)
    names = sorted({record["group"].decode() for split in records.values() for record in split})

    def example(split: str, record: dict[str, bytes]) -> Example:
        group, file, text = (record[key].decode() for key in ("group", "file", "text"))
        origin = f"{builder.source}, 20news-bydate-{split}/{group}/{file}"
        return Example(body(text) if clean else text.strip(), names.index(group), origin=origin)

    def shortened(examples: list[Example]) -> list[Example]:
        if not words_only:
            return examples
        return [dataclasses.replace(e, text=" ".join(_WORD.findall(e.text))) for e in examples]

    splits = {split: [example(split, record) for record in records[split]] for split in _COUNTS}
    counts = {split: len(examples) for split, examples in splits.items()}
    if counts != _COUNTS:
        warn(f"{builder.source} has {counts} messages, but the published split has {_COUNTS}.")
    train = shortened([example for example in splits["train"] if example.text])
    ranks = rank_in_class(np.array([example.label for example in train], int))
    size = max(2, math.ceil(len(names) / 10))
    return Benchmark(
        names=names,
        train=[e for e, rank in zip(train, ranks, strict=True) if shots is None or rank < shots],
        test=shortened(splits["test"]),
        tasks=[range(len(names))[task * size : (task + 1) * size] for task in range(10)],
        orders=[[int(task) for task in order] for order in _ORDERS],
        source={
            "sha256": {"messages": builder.sha256},
            "messages": counts,
            "empty": {split: sum(not e.text for e in rows) for split, rows in splits.items()},
        },
    )
