"""What the commands on a saved model print for people. `--json` gives all the figures."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from cl_jax.runtime.errors import plural, printable, quote

_FLIPS_SHOWN = 20
_NAMES_SHOWN = 20
_NEW_NAMES_SHOWN = 200
_OF_LEVELS = "accuracy", "coverage", "precision"
Figures = Mapping[str, Any]


def outcome(model: str, result: Figures) -> str:
    size = f"{plural(result['classes'], 'class', 'classes')} from {plural(result['rows'], 'row')}"
    action = printable(result["action"])
    if result.get("would_change"):
        summary = f"A dry run, which saved nothing. {model} would have {size} ({action})."
    elif "would_change" in result:
        summary = f"A dry run: nothing would change. {model} has {size}."
    elif result["changed"]:
        summary = f"{model} is at version {result['version']} ({action}): {size}."
    else:
        summary = f"Nothing changed. {model} is at version {result['version']}: {size}."
    lists = {"New": result.get("added_classes"), "Removed": result.get("removed_classes")}
    lines = [
        f"{what} {'class' if len(names) == 1 else 'classes'}: {_listing(names, _NEW_NAMES_SHOWN)}."
        for what, names in lists.items()
        if names
    ]
    lines += [summary, *_to_expect(result.get("held_out")), result.get("advice", "")]
    return "\n".join(filter(None, lines))


def _to_expect(held_out: Figures | None) -> list[str]:
    if not held_out:
        return []
    weakest = [f"{printable(name)} ({value:.0f}%)" for name, value in held_out["weakest"].items()]
    return [
        f"On {plural(held_out['rows'], 'held-out row')}, the {held_out['measure']} is "
        f"{held_out['value']:.0f}%. Expect about that on rows like them.",
        *([f"Weakest: {', '.join(weakest)}. More rows of these help most."] if weakest else []),
    ]


def calibrated(model: str, result: Figures) -> str:
    if "precision" not in result:
        return f"The threshold is {result['threshold']:g}.\n{outcome(model, result)}"
    recall = f" It finds {result['recall']:.1f}% of the triples." if "recall" in result else ""
    return (
        f"A threshold of {result['threshold']:g} keeps a precision of {result['precision']:g}% "
        f"with {result['confidence']:g}% confidence. It answers {result['coverage']:.1f}% of these "
        f"{result['calibration_rows']:,} rows, and {result['observed_precision']:.1f}% of those "
        f"answers are right.{recall}\n{outcome(model, result)}"
    )


def _threshold(model: Figures) -> str:
    promise = model["promise"]
    if promise is None:
        rows = model["calibration"]["rows"]
        source = f"fitted on {plural(rows, 'row')}" if rows else "not yet calibrated"
    elif promise["precision"] is None:
        source = "your own"
    else:
        source = f"for {promise['precision']:g}% precision at {promise['confidence']:g}% confidence"
        if promise["stale"]:
            source += "; the model has changed since, so the promise needs renewing"
    return f"{model['calibration']['threshold']:g} ({source})"


def reading(read: Figures) -> str:
    columns = ", ".join(f"{role} from {quote(name)}" for role, name in read["columns"].items())
    size = f"{plural(read['rows'], 'row')} in {plural(read['classes'], 'class', 'classes')}"
    if documents := read.get("documents"):
        size = f"{plural(read['rows'], 'entity pair')} and {plural(read['classes'], 'relation')}"
        return f"Read {plural(documents, 'document')} with {size} as {printable(read['format'])}."
    return f"Read {size} as {printable(read['format'])}: {columns}."


def asked(by: collections.Counter[str | None], llms: Mapping[str, Figures]) -> str:
    summary = f"The model answered {by['model']:,} of {plural(by.total(), 'row')}"
    summary += f", and the LLM {by['llm']:,}."
    if by["failed"]:
        summary += f" {by['failed']:,} have a `reason`, and only the model's unsure answer."
    return "\n".join([summary, *(f"{printable(k)} so far: {_llm(x)}." for k, x in llms.items())])


def _llm(figures: Figures) -> str:
    summary = f"{plural(figures['calls'], 'call')} for {plural(figures['rows'], 'row')}"
    summary += f"; {figures['taken_over'] or 0:.1f}% taken over"
    if figures["checked"]:
        summary += f"; agreement {_share(figures, 'agreement')} on {figures['checked']:,} of those"
    return summary


def info(model: Figures) -> str:
    encoder = model["encoder"]
    revision = f" at {encoder['revision'][:10]}" if encoder["revision"] else ""
    texts = "e-mails" if model["email"] else "texts"
    facts = [
        ("Version", model["version"]),
        ("Kind", model["model_kind"]),
        ("Reads", "entity pairs" if model["kind"] == "relation" else texts),
        ("Method", model["method"]["name"]),
        ("Keeps its texts", "yes" if model["keeps_rows"] else "no"),
        ("Encoder", encoder["name"] + revision),
        ("Abstains below", _threshold(model)),
    ]
    if encoder["pooling"] != ["mean"] or encoder["steps"]:
        steps = [" and ".join(encoder["pooling"]), *(step["kind"] for step in encoder["steps"])]
        facts.append(("Pooling", ", then ".join(steps)))
    if types := model["entity_types"]:
        counts = [f"{kind} ({count:,})" for kind, count in types.items()]
        facts.append(("Finds entities", _listing(counts, _NAMES_SHOWN)))
    if model["closed"]:
        facts.append(("Labels", "closed: any other is refused"))
    if model["text_columns"]:
        facts.append(("Joins", ", ".join(map(quote, model["text_columns"]))))
    if encoder["prefix"]:
        facts.append(("Prefix", quote(encoder["prefix"])))
    if (none := model["none"])["labels"] or none["rows"]:
        labels = "".join(f", {quote(label)}" for label in none["labels"])
        facts.append(
            ("None", f"{plural(none['rows'], 'row')}{labels}; expected share {none['share']:g}")
        )
    facts += [(printable(name), _llm(figures)) for name, figures in model["llms"].items()]
    if counts_by_llm := model["model_labelled"]:
        rows = [f"{plural(count, 'row')} by {name}" for name, count in counts_by_llm.items()]
        facts.append(("Model-labelled", _listing(rows, _NAMES_SHOWN)))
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
            label if line["taught"] else f"{label} (not taught)",
            *(line[key] for key in ("rows", "correct", "abstained", "accuracy", "precision")),
            _tally(line["mistaken_for"].items()),
        ]
        for label, line in figures["classes"].items()
    ]
    if "micro_f1" in figures:
        return _evaluation_of_several(figures)
    summary = f"Accuracy {figures['accuracy']:.2f}: {figures['correct']} of {figures['rows']} rows."
    if figures["abstained"] and "f1" not in figures:
        summary += f" It abstained on {figures['abstained']}, which count as wrong."
    summary += f"\nCoverage {_share(figures, 'coverage')}: the share of rows that got a label."
    summary += f"\nPrecision {_share(figures, 'precision')}: the share of those that are right."
    if "f1" in figures:
        summary += f"\nWithout none: recall {figures['recall']:.2f}, F1 {figures['f1']:.2f}."
    for line in figures.get("levels", ()):
        shown = (f"{key} {line[key]:.2f}" for key in _OF_LEVELS)
        summary += f"\nAt level {line['level']}, with parents: {', '.join(shown)}."
    if "entity_f1" in figures:
        summary += f"\nThe entities that it found have an F1 of {figures['entity_f1']:.2f}"
        by_type = [f"{kind} {f1:.2f}" for kind, f1 in figures["entity_types"].items()]
        summary += f": {_listing(by_type, _NAMES_SHOWN)}."
    if "semeval_f1" in figures:
        summary += f"\nSemEval's official score: {figures['semeval_f1']:.2f}."
    if untaught := figures["untaught_rows"]:
        summary += f"\n{plural(untaught, 'row')} of classes that it was not taught count as wrong."
    headers = "class", "rows", "right", "abstained", "accuracy", "precision", "mistaken for"
    return _join(_table(rows, *headers), _not_checked(figures), summary)


def _evaluation_of_several(figures: Figures) -> str:
    rows = [
        [
            label if line["taught"] else f"{label} (not taught)",
            *(line[key] for key in ("rows", "correct", "accuracy", "precision", "f1")),
        ]
        for label, line in figures["classes"].items()
    ]
    summary = (
        f"Micro F1 {figures['micro_f1']:.2f}, macro F1 {figures['macro_f1']:.2f}.\n"
        f"Precision {_share(figures, 'precision')}: the share of given labels that are right.\n"
        f"Recall {figures['recall']:.2f}: the share of the rows' labels that were given.\n"
        f"{figures['correct']} of {figures['rows']} rows have exactly their labels."
    )
    table = _table(rows, "label", "rows", "found", "recall", "precision", "F1")
    return _join(table, _not_checked(figures), summary)


def difference(figures: Figures) -> str:
    rows = [
        [
            label if line["status"] == "kept" else f"{label} ({line['status']})",
            *(line[key] for key in ("rows", "correct_before", "correct_after")),
            f"{line['change']:+.2f}",
            _sureness(line),
            _tally((taker["label"], taker["rows"]) for taker in line["taken_by"]),
        ]
        for label, line in figures["classes"].items()
    ]
    broken = [flip for flip in figures["flipped"] if flip["change"] == "broke"]
    flips = [
        f"{flip['origin']}: {quote(flip['text'])} was {_name(flip['before'])}, "
        f"now {_name(flip['after'])}"
        for flip in broken[:_FLIPS_SHOWN]
    ]
    if len(broken) > _FLIPS_SHOWN:
        flips.append(f"... and {len(broken) - _FLIPS_SHOWN} more, which --json lists")
    names = {"coverage": "coverage", "precision": "precision"}
    if "f1_after" in figures:
        names |= {"recall": "recall", "f1": "F1"}
    if "micro_f1_after" in figures:
        names |= {"f1": "micro F1", "macro_f1": "macro F1"}
    if "entity_f1_after" in figures:
        names |= {"entity_f1": "entities' F1"}
    types = [
        [kind, line["f1_before"], line["f1_after"], f"{line['change']:+.2f}", _sureness(line)]
        for kind, line in figures.get("entity_types", {}).items()
    ]
    renames = [f"{before} as {after}" for before, after in figures["renamed"].items()]
    moves = [
        f"{name} {figures[f'{key}_before']:.2f} to {figures[f'{key}_after']:.2f}"
        for key, name in names.items()
    ]
    changes = collections.Counter(flip["change"] for flip in figures["flipped"])
    return _join(
        _table(rows, "class", "rows", "right before", "right after", "points", "sure", "lost to"),
        _table(types, "entity type", "F1 before", "F1 after", "points", "sure") if types else "",
        "\n".join(["Rows that broke:", *map(printable, flips)]) if flips else "",
        f"Renamed or merged, and counted so: {_listing(renames, _NAMES_SHOWN)}." if renames else "",
        _not_checked(figures),
        f"Version {figures['before']} to {figures['after']}: accuracy "
        f"{figures['accuracy_before']:.2f} to {figures['accuracy_after']:.2f}. "
        f"Of {plural(figures['rows'], 'row')}, {changes['broke']} broke and "
        f"{changes['mended']} mended.",
        f"From before to after: {', '.join(moves)}.",
        *map(_level_moves, figures.get("levels_before", ()), figures.get("levels_after", ())),
    )


def _level_moves(before: Figures, after: Figures) -> str:
    moves = (f"{key} {before[key]:.2f} to {after[key]:.2f}" for key in _OF_LEVELS)
    return f"At level {after['level']}, with parents: {', '.join(moves)}."


def _sureness(line: Figures) -> str:
    return f"{line['confidence']:.0f}%" if line["change"] < 0 else ""


def _not_checked(figures: Figures) -> str:
    names = figures["not_checked"]
    return f"Not checked, for lack of rows: {_listing(names, _NAMES_SHOWN)}." if names else ""


def _listing(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return printable(", ".join(names[:most])) + more


def _share(figures: Figures, key: str) -> str:
    low, high = figures[f"{key}_interval"]
    return f"{figures[key]:.2f} (95% interval {low:.1f} to {high:.1f})"


def _tally(counts: Iterable[tuple[str | None, int]]) -> str:
    return ", ".join(f"{_name(label)} {count}" for label, count in list(counts)[:3])


def _name(label: str | None) -> str:
    return "(abstains)" if label is None else label


def _table(rows: Iterable[Sequence[Any]], *headers: str) -> str:
    def cell(value: Any) -> str:
        return (
            f"{value:.2f}"
            if isinstance(value, float)
            else printable("-" if value is None else value)
        )

    wordy = ("class", "entity type", "change", "mistaken for", "lost to")
    align = ["left" if header in wordy else "right" for header in headers]
    body = [list(map(cell, row)) for row in rows]
    return tabulate(body, headers, disable_numparse=True, colalign=align) if body else ""


def _join(*sections: str) -> str:
    return "\n\n".join(filter(None, sections))
