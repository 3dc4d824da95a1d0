"""An export's networks, settings and model card."""

import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import jinja2
import numpy as np

import cl_jax
from cl_jax.core.arrays import PyTree
from cl_jax.learner.export import code
from cl_jax.learner.loading import presets, verifier
from cl_jax.learner.loading.jax_encoder import MethodScores
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.translation import networks, translate
from cl_jax.runtime import export as runtime
from cl_jax.runtime.errors import UserError
from cl_jax.training.jit_network import JitNetwork

_CARD = "README.md"


def write(pipeline: ModelPipeline, number: int, folder: Path, *, int8: bool) -> None:
    try:
        if pipeline.scoring:
            _write_head(pipeline.scoring, pipeline.encoder.width, folder / runtime.HEAD)
        network = pipeline.network
        in_jax = network if isinstance(network, JitNetwork) else pipeline.encoder.in_jax.network
        networks.write(in_jax, folder / "encoder.onnx", int8=int8)
        if stored := pipeline.version.settings.kind_settings.get("verifier"):
            verifier.write(stored, folder, int8=int8)
    except NotImplementedError as error:
        raise UserError(f"The model uses an operation that cannot be exported: {error}.") from error
    settings, arrays = _contents(pipeline, number, int8=int8)
    np.savez(folder / runtime.RULE, allow_pickle=False, **arrays)
    pipeline.template.tokenizer.backend.save(str(folder / "tokenizer.json"), pretty=False)
    code.write(folder)
    written = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    settings["files"] = sorted([*written, runtime.SETTINGS, _CARD])
    (folder / runtime.SETTINGS).write_text(json.dumps(settings, indent=1) + "\n")


def _contents(
    pipeline: ModelPipeline, number: int, *, int8: bool
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Gives an export's settings, and its rule's arrays."""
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
        **pipeline.encoder.description,
        "text_columns": pipeline.text_columns,
        "email": pipeline.email,
        "boilerplate": sorted(pipeline.boilerplate),
        "verifier": "verifier" in model.kind_settings,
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
        verifier=settings.kind_settings.get("verifier"),
        licences=presets.LICENCES,
        labels="\n".join(labels),
        release=cl_jax.__version__,
    )
    (folder / _CARD).write_text(card, encoding="utf-8")


def _write_head(scoring: MethodScores, width: int, path: Path) -> None:
    def outputs(arrays: PyTree, features: jax.Array) -> dict[str, jax.Array]:
        return {"scores": scoring.function(arrays, features)}

    features = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("rows"), width), np.float32)
    translate.save(outputs, scoring.arrays, {"features": features}, path)
