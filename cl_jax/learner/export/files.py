"""An export's networks, settings and model card."""

import dataclasses
import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, cast

import jax
import jinja2
import numpy as np

import cl_jax
from cl_jax.core.arrays import Params, PyTree
from cl_jax.core.rows import Batch
from cl_jax.learner.export import code, translate
from cl_jax.learner.loading import presets
from cl_jax.learner.loading.pipeline import ModelPipeline, OwnScores
from cl_jax.models import network
from cl_jax.models.pretrained import Pretrained
from cl_jax.models.sentences import SentenceModel
from cl_jax.runtime import export as runtime
from cl_jax.runtime.errors import UserError
from cl_jax.training.engine import Engine, Weights

_CARD = "README.md"


def write(pipeline: ModelPipeline, number: int, folder: Path, *, int8: bool) -> None:
    try:
        if pipeline.own_scores:
            _write_head(pipeline.own_scores, pipeline.width, folder / runtime.HEAD)
        write_encoder(pipeline.engine, pipeline.weights, folder / "encoder.onnx", int8)
        if loaded := pipeline.encoder.second_reader:
            write_encoder(loaded.engine, loaded.weights, folder / runtime.VERIFIER, int8)
            np.savez(folder / "verifier.npz", allow_pickle=False, **loaded.verifier.head)
            loaded.verifier.tokenizer.save(str(folder / "verifier_tokenizer.json"), pretty=False)
    except NotImplementedError as error:
        raise UserError(f"The model uses an operation that cannot be exported: {error}.") from error
    settings, arrays = contents(pipeline, number, int8=int8)
    np.savez(folder / runtime.RULE, allow_pickle=False, **arrays)
    pipeline.template.tokenizer.backend.save(str(folder / "tokenizer.json"), pretty=False)
    code.write(folder)
    written = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    settings["files"] = sorted([*written, runtime.SETTINGS, _CARD])
    (folder / runtime.SETTINGS).write_text(json.dumps(settings, indent=1) + "\n")


def contents(
    pipeline: ModelPipeline, number: int, *, int8: bool
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Gives an export's settings, and its rule's arrays."""
    tokenizer = pipeline.template.tokenizer
    model = pipeline.version.settings
    rule, arrays = pipeline.rule.stored()
    settings = {
        "format": runtime.FORMAT,
        "version": number,
        "int8": int8,
        "kind": "relation" if model.pairs else "text",
        "model_kind": model.kind,
        "labels": pipeline.labels,
        "threshold": pipeline.rule.threshold,
        "rule": rule,
        "joins": pipeline.type_rules.joins,
        "types": pipeline.type_rules.seen,
        "width": pipeline.width,
        "window": pipeline.encoder.model.window,
        "most_tokens": pipeline.most_tokens,
        "prompt": dataclasses.asdict(pipeline.template.prompt),
        "special_tokens": tokenizer.special._asdict(),
        "text_columns": pipeline.text_columns,
        "email": pipeline.email,
        "probes": pipeline.engine.probes,
        "verifier": pipeline.encoder.second_reader is not None,
        "reading": model.own.get("reading"),
    }
    return settings, dict(arrays)


def write_card(pipeline: ModelPipeline, check: Mapping[str, Any], folder: Path) -> None:
    source = resources.files(__package__).joinpath("card.md.jinja").read_text("utf-8")
    settings = pipeline.version.settings
    encoder = settings.encoder
    # The labels are indented as code, so that they stay text.
    labels = [f"    {json.dumps(label, ensure_ascii=False)}" for label in pipeline.labels]
    card = jinja2.Template(source, keep_trailing_newline=True).render(
        check=check,
        settings=settings,
        rule=pipeline.rule,
        encoder=encoder.name if encoder.revision else Path(encoder.name).name,
        verifier=settings.own.get("verifier"),
        licences=presets.LICENCES,
        labels="\n".join(labels),
        release=cl_jax.__version__,
    )
    (folder / _CARD).write_text(card, encoding="utf-8")


def write_encoder(engine: Engine, weights: Weights, path: Path, int8: bool) -> None:
    model = cast(Pretrained, engine.model).unrolled()
    rows, length = jax.export.symbolic_shape("rows, length")
    shapes: dict[str, Any] = dict.fromkeys(
        ("tokens", "positions", "types", "slots"), (rows, length)
    )
    shapes |= {"readout": (rows, 1), "entities": (rows, 1, 2, 2)}

    def features(params: Params, **inputs: jax.Array) -> dict[str, jax.Array]:
        batch = Batch(**inputs, rows=inputs["readout"])
        if isinstance(model, SentenceModel):
            insides = zip(
                ("states", "attention", "tags"), model.insides(params, batch), strict=True
            )
            return {name: array for name, array in insides if array.shape[-1] != 0}
        return {"features": model.features(params, batch, None, None).squeeze(1)}

    inputs = {name: jax.ShapeDtypeStruct(shape, np.int32) for name, shape in shapes.items()}
    translate.save(features, network.unstacked(weights.params), inputs, path, int8)


def _write_head(own: OwnScores, width: int, path: Path) -> None:
    def outputs(arrays: PyTree, features: jax.Array) -> dict[str, jax.Array]:
        return {"scores": own.function(arrays, features)}

    features = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("rows"), width), np.float32)
    translate.save(outputs, own.arrays, {"features": features}, path)
