"""Times `experiments/run.py` as a whole command, with start-up, compiling and checkpoints.

    python experiments/speed/whole_command.py --output times.json --warm --config fewrel.py

Arguments that it does not know go to the run. The first run is cold: it has no compiled programs
and no prepared data, but the encoder should be downloaded already. `--checkout` times another
copy of this project, such as an earlier release, with the same libraries.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed_run(checkout: Path, words: list[str], cache: str) -> dict[str, object]:
    environment = os.environ | {"PYTHONPATH": str(checkout), "CL_JAX_CACHE": cache}
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, str(checkout / "experiments/run.py"), "--workdir", workdir]
        started = time.perf_counter()
        subprocess.run([*command, *words], env=environment, check=True, stdout=sys.stderr)
        seconds = time.perf_counter() - started
        results = json.loads(Path(workdir, "results.json").read_text())
    kept = ("order", "seconds", "train_seconds", "peak_memory_gb", "test_rows", "accuracy")
    return {
        "command_seconds": round(seconds, 1),
        "runs": [{key: run[key] for key in kept} for run in results["runs"]],
        "hardware": results["hardware"],
        "versions": results["versions"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[2])
    parser.add_argument("--warm", action="store_true", help="run again on the first run's caches")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments, words = parser.parse_known_args()
    figures: dict[str, object] = {"arguments": words}
    with tempfile.TemporaryDirectory() as cache:
        for caches in ("cold", "warm") if arguments.warm else ("cold",):
            figures[caches] = timed_run(arguments.checkout.resolve(), words, cache)
    print(text := json.dumps(figures, indent=1))
    if arguments.output:
        arguments.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
