"""How long reading 100,000 rows takes, and in how much memory, beside another checkout.

    python experiments/learner/reading.py FOLDER --checkout OTHER --output reading.json

FOLDER holds Banking77's train.csv. It needs Linux.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import openpyxl
from accuracy import Rows, read, write

from cl_jax._util import provenance

# Commit 4b9f71d has `readers` at the top of the package.
_TIMED = r"""
import importlib, importlib.util, re, sys, time
inside = importlib.util.find_spec("cl_jax.data.readers")
readers = importlib.import_module("cl_jax.data.readers" if inside else "cl_jax.readers")
started = time.perf_counter()
rows = sum(1 for _ in readers.read(sys.argv[1], ReadOptions(), True))
peak = re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]
print(time.perf_counter() - started, int(peak) / 1024)
"""


def saved(rows: Rows, path: Path) -> Path:
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps({"text": t, "label": c}) + "\n" for t, c in rows))
    elif path.suffix == ".xlsx":
        sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
        for row in [("text", "label"), *rows]:
            sheet.append(row)
        book.save(path)
    else:
        write(path, rows)
    return path


def timed(checkout: Path, path: Path) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    line = [sys.executable, "-c", _TIMED, str(path)]
    seconds, megabytes = map(
        float, subprocess.check_output(line, env=environment, cwd=checkout).split()
    )
    return {"seconds": round(seconds, 2), "peak_megabytes": round(megabytes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkout", type=Path, required=True)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    rows = list(itertools.islice(itertools.cycle(read(arguments.folder / "train.csv")), 100_000))
    checkouts = {"this": Path(__file__).resolve().parents[2], "other": arguments.checkout.resolve()}
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        for suffix, count in itertools.product(("csv", "jsonl", "xlsx"), (10_000, 100_000)):
            path = saved(rows[:count], Path(scratch, f"rows.{suffix}"))
            figures[f"{suffix}, {count} rows"] = {
                n: timed(own, path) for n, own in checkouts.items()
            }
    provenance.publish(figures, arguments.output)


if __name__ == "__main__":
    main()
