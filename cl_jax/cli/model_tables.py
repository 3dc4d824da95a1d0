"""What the commands on a saved model print for people. `--json` gives all the figures."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from cl_jax._util.errors import quote

_FLIPS_SHOWN, _NAMES_SHOWN = 20, 20
Figures = Mapping[str, Any]


def outcome(model: str, version: Figures) -> str:
    size = f"{_count(version['classes'], 'class', 'classes')} from {_count(version['rows'], 'row')}"
    if not version["changed"]:
        return f"Nothing changed. {model} is at version {version['version']}: {size}."
    return f"{model} is at version {version['version']} ({_plain(version['action'])}): {size}."


def reading(read: Figures) -> str:
    columns = ", ".join(f"{role} from {quote(name)}" for role, name in read["columns"].items())
    size = f"{_count(read['rows'], 'row')} in {_count(read['classes'], 'class', 'classes')}"
    if documents := read.get("documents"):
        size = f"{_count(read['rows'], 'entity pair')} and {_count(read['classes'], 'relation')}"
        return f"Read {_count(documents, 'document')} with {size} as {_plain(read['format'])}."
    return f"Read {size} as {_plain(read['format'])}: {columns}."


def info(model: Figures) -> str:
    encoder, fitted = model["encoder"], model["calibration"]
    revision = f" at {encoder['revision'][:10]}" if encoder["revision"] else ""
    facts = [
        ("Version", model["version"]),
        ("Reads", "entity pairs" if model["kind"] == "relation" else "texts"),
        ("Method", model["method"]["name"]),
        ("Keeps its texts", "yes" if model["keeps_rows"] else "no"),
        ("Encoder", encoder["name"] + revision),
        ("Abstains below", f"{fitted['threshold']:g} (fitted on {_count(fitted['rows'], 'row')})"),
    ]
    if encoder["pooling"] != ["mean"] or encoder["steps"]:
        steps = [" and ".join(encoder["pooling"]), *(step["kind"] for step in encoder["steps"])]
        facts.append(("Pooling", ", then ".join(steps)))
    if encoder["prefix"]:
        facts.append(("Prefix", quote(encoder["prefix"])))
    if (none := model["none"])["labels"] or none["rows"]:
        labels = "".join(f", {quote(label)}" for label in none["labels"])
        facts.append(
            ("None", f"{_count(none['rows'], 'row')}{labels}; expected share {none['share']:g}")
        )
    keys = ("number", "parent", "created", "classes", "rows")
    versions = [
        [*(entry[key] or "" for key in keys), f"{entry['bytes'] / 1e6:.1f}", entry["action"]]
        for entry in model["versions"]
    ]
    return _join(
        tabulate(facts, tablefmt="plain", disable_numparse=True),
        _table(model["classes"].items(), "class", "rows"),
        _table(versions, "version", "from", "created", "classes", "rows", "MB", "change"),
    )


def evaluation(figures: Figures) -> str:
    rows = [
        [
            label if own["taught"] else f"{label} (not taught)",
            *(own[key] for key in ("rows", "correct", "abstained", "accuracy", "precision")),
            _tally(own["mistaken_for"].items()),
        ]
        for label, own in figures["classes"].items()
    ]
    summary = f"Accuracy {figures['accuracy']:.2f}: {figures['correct']} of {figures['rows']} rows."
    if "f1" in figures:
        line = "\nWithout none: precision {precision:.2f}, recall {recall:.2f}, F1 {f1:.2f}."
        summary += line.format_map(figures)
    elif figures["abstained"]:
        summary += f" It abstained on {figures['abstained']}, which count as wrong."
    if "semeval_f1" in figures:
        summary += f"\nSemEval's official score: {figures['semeval_f1']:.2f}."
    if untaught := figures["untaught_rows"]:
        summary += f"\n{_count(untaught, 'row')} of classes that it was not taught count as wrong."
    headers = "class", "rows", "right", "abstained", "accuracy", "precision", "mistaken for"
    return _join(_table(rows, *headers), _not_checked(figures), summary)


def difference(figures: Figures) -> str:
    rows = [
        [
            label if own["status"] == "kept" else f"{label} ({own['status']})",
            *(own[key] for key in ("rows", "correct_before", "correct_after")),
            f"{own['change']:+.2f}",
            _tally((taker["label"], taker["rows"]) for taker in own["taken_by"]),
        ]
        for label, own in figures["classes"].items()
    ]
    broken = [flip for flip in figures["flipped"] if flip["change"] == "broke"]
    flips = [
        f"{flip['origin']}: {quote(flip['text'])} was {_name(flip['before'])}, "
        f"now {_name(flip['after'])}"
        for flip in broken[:_FLIPS_SHOWN]
    ]
    if len(broken) > _FLIPS_SHOWN:
        flips.append(f"... and {len(broken) - _FLIPS_SHOWN} more, which --json lists")
    names = (
        {"precision": "precision", "recall": "recall", "f1": "F1"} if "f1_after" in figures else {}
    )
    moves = [
        f"{name} {figures[f'{key}_before']:.2f} to {figures[f'{key}_after']:.2f}"
        for key, name in names.items()
    ]
    changes = collections.Counter(flip["change"] for flip in figures["flipped"])
    return _join(
        _table(rows, "class", "rows", "right before", "right after", "points", "lost to"),
        "\n".join(["Rows that broke:", *map(_plain, flips)]) if flips else "",
        _not_checked(figures),
        f"Version {figures['before']} to {figures['after']}: accuracy "
        f"{figures['accuracy_before']:.2f} to {figures['accuracy_after']:.2f}. "
        f"Of {_count(figures['rows'], 'row')}, {changes['broke']} broke and "
        f"{changes['mended']} mended.",
        f"Without none: {', '.join(moves)}." if moves else "",
    )


def _not_checked(figures: Figures) -> str:
    names = figures["not_checked"]
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    listing = _plain(", ".join(names[:_NAMES_SHOWN]))
    return f"Not checked, for lack of rows: {listing}{more}." if names else ""


def _tally(counts: Iterable[tuple[str | None, int]]) -> str:
    return ", ".join(f"{_name(label)} {count}" for label, count in list(counts)[:3])


def _name(label: str | None) -> str:
    return "(abstains)" if label is None else label


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _table(rows: Iterable[Sequence[Any]], *headers: str) -> str:
    def cell(value: Any) -> str:
        return (
            f"{value:.2f}" if isinstance(value, float) else _plain("-" if value is None else value)
        )

    wordy = ("class", "change", "mistaken for", "lost to")
    align = ["left" if header in wordy else "right" for header in headers]
    body = [list(map(cell, row)) for row in rows]
    return tabulate(body, headers, disable_numparse=True, colalign=align)


def _plain(value: object) -> str:
    """Escapes control characters, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def _join(*sections: str) -> str:
    return "\n\n".join(filter(None, sections))
