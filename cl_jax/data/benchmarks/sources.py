"""Finding a data set's files, and preparing them through tensorflow-datasets."""

import contextlib
import hashlib
import importlib.util
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import pooch
import tensorflow_datasets as tfds

from cl_jax._util import process
from cl_jax.runtime.errors import UserError


def local_copy(name: str, given: str | None) -> Path | None:
    """The path that the user gave, else the data set's folder under `CL_JAX_DATA` if it exists."""
    if given:
        if not (path := Path(os.path.expanduser(given))).exists():
            raise UserError(f"data.dir: {path} does not exist.")
        return path
    root = os.environ.get("CL_JAX_DATA")
    return path if root and (path := Path(os.path.expanduser(root)) / name).exists() else None


def download(name: str, files: Mapping[str, tuple[str, str]]) -> Path:
    """Fetches `{relative path: (url, sha256)}` into the cache, once, and returns the folder."""
    folder = process.cache_dir() / "downloads" / name
    for relative, (url, sha256) in files.items():
        target = folder / relative
        try:
            pooch.retrieve(url, f"sha256:{sha256}", target.name, target.parent)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "SHA256" in str(error) else type(error).__name__
            listing = "".join(f"\n  {path}  from  {source[0]}" for path, source in files.items())
            raise UserError(
                f"Could not download {url} ({cause}). Put these files in $CL_JAX_DATA/{name}, "
                f"or in a folder that you name with --config.data.dir:{listing}"
            ) from error
    return folder


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a UTF-8 file that are not blank, each with its number."""
    for number, raw in enumerate(path.read_bytes().splitlines(), 1):
        try:
            line = raw.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise UserError(f"{path}, line {number}: not UTF-8 ({error.reason}).") from error
        if line.strip():
            yield number, line


def builder_options(hashes: Iterable[str]) -> dict[str, Any]:
    """A builder's storage, named by its sources' hashes so that it cannot outlive a change."""
    key = hashlib.sha256("".join(hashes).encode()).hexdigest()[:16]
    # Of the formats that need no TensorFlow, Parquet loses rows in tensorflow-datasets 4.9.10.
    return {"data_dir": process.cache_dir() / "prepared" / key, "file_format": "array_record"}


def prepared_splits(builder: tfds.core.DatasetBuilder) -> dict[str, list[dict[str, Any]]]:
    """Prepares a builder if need be, and reads the records of each split."""
    if not importlib.util.find_spec("array_record"):
        raise UserError(
            "The packaged data sets need array-record, which has no build for this system. "
            "On Windows, run experiments under WSL."
        )
    root = Path(builder.data_dir_root)
    root.mkdir(parents=True, exist_ok=True)
    tfds.disable_progress_bar()
    with filelock.FileLock(root / "lock"), contextlib.redirect_stdout(io.StringIO()):
        if Path(builder.data_dir).exists():  # Perhaps from another run, since this builder looked.
            builder.info.read_from_directory(builder.data_dir)
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=config)
    splits = builder.as_data_source()
    return {name: list(rows.__getitems__(range(len(rows)))) for name, rows in splits.items()}
