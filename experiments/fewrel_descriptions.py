"""Writes Wikidata's descriptions of FewRel's relations, for `data.descriptions`.

    python experiments/fewrel_descriptions.py FOLDER > fewrel_descriptions.csv

The folder holds the benchmark's relation_name.txt, and pid2name.json from the FewRel release.
"""

import argparse
import csv
import json
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    described = dict(json.loads((folder / "pid2name.json").read_bytes()).values())
    names = (folder / "relation_name.txt").read_text(encoding="utf-8").splitlines()
    writer = csv.writer(sys.stdout)
    writer.writerow(["label", "description"])
    writer.writerows([name, described[name]] for name in names if name in described)


if __name__ == "__main__":
    main()
