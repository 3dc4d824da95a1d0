"""The files of an export."""

import dataclasses
import hashlib
import json
import re
from importlib import resources
from pathlib import Path

import jax
import jinja2
import numpy as np

import cl_jax
from cl_jax._util.errors import UserError
from cl_jax.core.arrays import Params
from cl_jax.core.rows import Batch
from cl_jax.learner.export import runtime, translate
from cl_jax.learner.predictor import Classes, Predictor, chances
from cl_jax.learner.results import Exported
from cl_jax.learner.store import Version
from cl_jax.models import network

# An export holds copies of these, so that it reads rows exactly as the model does.
MODULES = (
    "_util/errors",
    "_util/limits",
    "data/readers/columns",
    "data/readers/entities",
    "data/readers/records",
    "data/readers/rows",
    "data/templates",
    "data/tokenizer",
    "learner/export/runtime",
    "learner/joins",
    "learner/judging",
    "learner/results",
)
_OURS = re.compile(
    r"(encoder|head)\.(onnx|data)|(export|tokenizer)\.json|predictor\.py|README\.md"
    r"|requirements\.txt|runtime_\w+|__pycache__|\.DS_Store"
)
_PREDICTOR = '''"""`load(FOLDER).predict(rows)`. README.md has an example."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent))

from {package}._util.errors import UserError  # noqa: E402
from {package}.learner.export.runtime import load  # noqa: E402

__all__ = ["UserError", "load"]
'''


def is_ours(name: str) -> bool:
    return bool(_OURS.fullmatch(name))


def write(predictor: Predictor, version: Version, folder: Path, int8: bool) -> None:
    try:
        _write_head(predictor, folder / "head.onnx")
        _write_encoder(predictor, folder / "encoder.onnx", int8)
    except NotImplementedError as error:
        raise UserError(f"The model uses an operation that cannot be exported: {error}.") from error
    header, tokenizer = predictor.header, predictor.template.tokenizer
    settings = {
        "format": runtime.FORMAT,
        "version": version.number,
        "int8": int8,
        "kind": header.kind,
        "labels": predictor.labels,
        "threshold": predictor.threshold,
        "knows_none": predictor.knows_none,
        "joins": header.joins.ends,
        "types": header.joins.seen,
        "width": predictor.width,
        "window": predictor.reader.model.window,
        "most_tokens": predictor.most_tokens,
        "prompt": dataclasses.asdict(predictor.template.prompt),
        "special_tokens": tokenizer.special._asdict(),
    }
    (folder / "export.json").write_text(json.dumps(settings, indent=1) + "\n")
    tokenizer.backend.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "requirements.txt").write_text("numpy>=2\nonnxruntime>=1.24\ntokenizers>=0.22\n")
    _write_code(folder)


def write_card(predictor: Predictor, check: Exported, folder: Path) -> None:
    source = resources.files(__package__).joinpath("card.md.jinja").read_text("utf-8")
    encoder, labels = (
        predictor.header.encoder,
        [json.dumps(own, ensure_ascii=False) for own in predictor.labels],
    )
    card = jinja2.Template(source, keep_trailing_newline=True).render(
        check=check,
        header=predictor.header,
        encoder=encoder.name if encoder.revision else Path(encoder.name).name,
        labels="\n".join(f"    {label}" for label in labels),  # As code, so that they stay text.
        release=cl_jax.__version__,
    )
    (folder / "README.md").write_text(card, encoding="utf-8")


def _write_encoder(predictor: Predictor, path: Path, int8: bool) -> None:
    model, (rows, tokens) = (
        predictor.reader.model.unrolled(),
        jax.export.symbolic_shape("rows, length"),
    )
    shapes = dict.fromkeys(("tokens", "positions", "types", "slots"), (rows, tokens))
    shapes |= {"readout": (rows, 1), "entities": (rows, 1, 2, 2)}  # type: ignore[dict-item]

    def features(params: Params, **inputs: jax.Array) -> dict[str, jax.Array]:
        batch = Batch(**inputs, rows=inputs["readout"])
        return {"features": model.features(params, batch, None, None).squeeze(1)}

    inputs = {name: jax.ShapeDtypeStruct(shape, np.int32) for name, shape in shapes.items()}
    translate.save(features, network.unstacked(predictor.reader.params), inputs, path, int8)


def _write_head(predictor: Predictor, path: Path) -> None:
    (rows,) = jax.export.symbolic_shape("rows")

    def scores(classes: Classes, **inputs: jax.Array) -> dict[str, jax.Array]:
        found = chances(predictor.encoder.method, classes, **inputs)
        return {"scores": found[0], "chances": found[1]}

    inputs = {
        "features": jax.ShapeDtypeStruct((rows, predictor.width), np.float32),
        "gaps": jax.ShapeDtypeStruct((rows,), np.float32),
        "fits": jax.ShapeDtypeStruct((rows, len(predictor.labels)), bool),
    }
    translate.save(scores, predictor.classes, inputs, path)


def _write_code(folder: Path) -> None:
    """The package is named by its content, so exports of different releases can load together."""
    root = resources.files("cl_jax")
    sources = {name: root.joinpath(f"{name}.py").read_text("utf-8") for name in MODULES}
    package = "runtime_" + hashlib.sha256("".join(sources.values()).encode()).hexdigest()[:8]
    for name, source in sources.items():
        (path := folder / package / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source.replace("from cl_jax.", f"from {package}."), encoding="utf-8")
    for path in (folder / package, *filter(Path.is_dir, (folder / package).rglob("*"))):
        (path / "__init__.py").touch()
    (folder / "predictor.py").write_text(_PREDICTOR.format(package=package))
