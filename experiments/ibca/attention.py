"""The IBCA paper's Figure 2: first-layer attention of both jointly trained models.

    python experiments/ibca/attention.py --output attention.png

As in the paper, the row is one that IBCA gets right and the plain model gets wrong: the first
such that, like its context, fills a third to two thirds of the length.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colors, figure
from runs import MODELS, SETTINGS, Runs

from cl_jax.core.rows import Rows
from cl_jax.data import packing
from cl_jax.method import State


def attention(built: Any, state: State, pair: Rows) -> np.ndarray:
    """`[heads, real queries, keys]` of the second row, whose context is the first."""
    batch = packing.one_per_pack(pair, [0, 1], size=2, shards=1)
    params = built.trainer.encoder.params(state)
    _, sown = built.trainer.model.apply(params, batch, mutable="intermediates")
    (weights,) = sown["intermediates"]["layer_0"]["attention"]["weights"]
    return np.asarray(weights[1, :, : pair.lengths[1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("attention.png"))
    grid = Runs(parser)
    models, right = {}, {}
    for name in ("IBCA", "plain"):
        built, stream, state = grid.trained(SETTINGS["joint"] | MODELS[name])
        rows = built.test.rows[built.test.select(np.concatenate(stream.tasks), final=True)]
        models[name] = built, state
        right[name] = built.trainer.encoder.scores(state, rows).argmax(axis=1) == rows.labels

    length = rows.tokens.shape[1]
    medium = np.abs(rows.lengths / length - 0.5) < 1 / 6
    wanted = right["IBCA"] & ~right["plain"] & medium & np.roll(medium, 1)
    row = int(wanted[1:].argmax()) + 1
    maps = {name: attention(*model, rows[row - 1 : row + 1]) for name, model in models.items()}

    heads = len(maps["plain"])
    canvas = figure.Figure(figsize=(4 + 4 * heads, 4.6), layout="constrained")
    axes = canvas.subplots(2, heads, squeeze=False, sharey=True)
    scale = colors.LogNorm(1e-3, 1, clip=True)
    for row_of_axes, (name, weights) in zip(axes, maps.items(), strict=True):
        for head, axis in enumerate(row_of_axes):
            queries, keys = weights[head].shape
            extent = length - keys, length, queries, 0
            shown = np.ma.masked_equal(weights[head], 0)
            image = axis.imshow(shown, norm=scale, extent=extent, aspect="auto")
            axis.axvline(0, color="red", linewidth=1)
            axis.set(
                title=f"{name}, head {head + 1}", xlim=(length - maps["IBCA"].shape[2], length)
            )
    canvas.supxlabel("key position: the context is left of the red line, and padding is white")
    canvas.supylabel("query position")
    canvas.colorbar(image, ax=axes, label="attention weight")
    canvas.savefig(grid.arguments.output, dpi=90)


if __name__ == "__main__":
    main()
