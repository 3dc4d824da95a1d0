"""The contenders of `benchmark.py`: this code, and transformers' PyTorch BERT used in two ways.

Each trains with Eq. 7 against fixed prototypes, without dropout, and returns when its work is done.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cl_jax.core.rows import Rows

BATCH, PROTECTED, CLASSES, LEARNING_RATE, THRESHOLD = 5, 70, 80, 2e-5, 0.2
COMPARED = 8  # Test rows on which the contenders' features are compared, before any training.


class ClJax:
    """The runner's own engine, as it stands in the last task of `fewrel.py`."""

    def __init__(self, overrides: dict[str, str]) -> None:
        import jax

        from cl_jax import configs, method
        from cl_jax.runs import experiment
        from cl_jax.training import loop

        self.compile_seconds = 0.0
        jax.config.update("jax_enable_compilation_cache", False)
        jax.monitoring.register_event_duration_secs_listener(self._count_compiling)
        built = experiment.build(configs.load("fewrel.py", overrides))
        self.engine, rows = built.engine, built.corpus.train
        state = self.engine.start(jax.random.key(0), rows)
        self.untrained_features = self.engine.features(state, built.corpus.test[:COMPARED])
        firsts = rows[np.unique(rows.labels, return_index=True)[1]]
        state = method.with_class_means(self.engine, state, firsts)
        self.state = self.engine.protect(state, firsts[:PROTECTED])
        task = loop.Task(0, rows, built.corpus.names, (0,))
        self.phase, _, last = self.engine.method.phases(self.engine.model, task)

        # Compile all that a whole order does: scoring, stage three, and every batch length.
        self.engine.scores(self.state, firsts[:BATCH])
        ((self.state, _),) = self.engine.train(self.state, last, firsts[:BATCH], task.rng())
        batches = {
            self.engine.model.training_batch(rows, members, BATCH, 1).tokens.shape: members
            for members in task.rng().integers(len(rows), size=(2000, BATCH)).tolist()
        }
        for members in batches.values():
            self.train(rows[members], 0)

    def _count_compiling(self, event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            self.compile_seconds += duration_secs

    def train(self, rows: Rows, seed: int) -> None:
        import jax

        from cl_jax.training.sharding import ahead

        steps = self.engine.train(self.state, self.phase, rows, np.random.default_rng(seed))
        for state, loss in ahead(steps):
            self.state, _ = state, float(loss)  # As the loop does, one step late.
        jax.block_until_ready(self.state.weights)

    def infer(self, rows: Rows) -> np.ndarray:
        self.engine.forget_features()
        return self.engine.features(self.state, rows)

    def matmul_seconds(self, size: int) -> float:
        import jax.numpy as jnp

        x = jnp.ones((size, size), self.engine.model.config.dtype)  # type: ignore[attr-defined]
        (x @ x).block_until_ready()
        started = time.perf_counter()
        (x @ x).block_until_ready()
        return time.perf_counter() - started


class Published:
    """As the published code does it: every row padded to 128 tokens, every weight, Adam."""

    compile_seconds = 0.0

    def __init__(self, folder: Path, dtype: str) -> None:
        import torch
        import transformers

        self.torch, self.dtype = torch, getattr(torch, dtype)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.bert = transformers.BertModel.from_pretrained(folder, add_pooling_layer=False)
        self.bert.to(self.device).eval()
        self.prototypes = torch.randn(CLASSES, self.bert.config.hidden_size, device=self.device)
        self.optimizer = self._optimizer()

    def _optimizer(self) -> Any:
        return self.torch.optim.Adam(self.bert.parameters(), LEARNING_RATE)

    def _length(self, rows: Rows) -> int:
        return rows.tokens.shape[1]

    def _inference_order(self, rows: Rows) -> np.ndarray:
        return np.arange(len(rows))

    def _update(self) -> None:
        self.optimizer.step()

    def _tensor(self, values: np.ndarray) -> Any:
        return self.torch.as_tensor(values, device=self.device).long()

    def _features(self, rows: Rows) -> Any:
        length = self._length(rows)
        mask = self._tensor(np.arange(length) < rows.lengths[:, None])
        with self.torch.autocast(self.device, self.dtype, self.dtype != self.torch.float32):
            hidden = self.bert(self._tensor(rows.tokens[:, :length]), mask).last_hidden_state
        return hidden[range(len(rows)), self._tensor(rows.readout)].float()

    def _loss(self, rows: Rows) -> Any:
        functional, labels = self.torch.nn.functional, self._tensor(rows.labels)
        scores = functional.cosine_similarity(
            self._features(rows)[:, None], self.prototypes, dim=-1
        )
        is_gold = functional.one_hot(labels, CLASSES).bool()
        rival = scores.masked_fill(is_gold, -np.inf).amax(1, keepdim=True)
        close = (scores[is_gold][:, None] - scores < THRESHOLD) | (scores == rival)
        confusable = scores.masked_fill(~close, -np.inf)
        return sum(functional.cross_entropy(logits, labels) for logits in (scores, confusable))

    def train(self, rows: Rows, seed: int) -> None:
        for batch in _chunks(np.random.default_rng(seed).permutation(len(rows)), BATCH):
            self.optimizer.zero_grad()
            self._loss(rows[batch]).backward()
            self._update()
        self._wait()

    def infer(self, rows: Rows) -> np.ndarray:
        order = self._inference_order(rows)
        with self.torch.inference_mode():
            size = 32 if self.device == "cpu" else 512
            parts = [self._features(rows[batch]) for batch in _chunks(order, size)]
        return self.torch.cat(parts).cpu().numpy()[np.argsort(order)]

    def matmul_seconds(self, size: int) -> float:
        x = self.torch.ones(size, size, dtype=self.dtype, device=self.device)
        x @ x
        self._wait()
        started = time.perf_counter()
        x @ x
        self._wait()
        return time.perf_counter() - started

    def _wait(self) -> None:
        if self.device == "cuda":
            self.torch.cuda.synchronize()


class Tuned(Published):
    """The same work as this code, as fast as plain PyTorch allows.

    Only the query and FFN kernels train, with fused AdamW and a low-rank projection of the
    update. Batches are cut to their longest row, and inference sorts its rows by length.
    """

    def _optimizer(self) -> Any:
        torch = self.torch
        self.bert.requires_grad_(False)
        self.kernels = []
        for layer in self.bert.encoder.layer:
            for dense in (layer.attention.self.query, layer.intermediate.dense, layer.output.dense):
                basis = torch.linalg.qr(torch.randn(dense.in_features, PROTECTED))[0]
                factor = basis.T.contiguous().to(self.device)
                self.kernels.append((dense.weight, factor, dense.weight @ factor.T))
                dense.weight.requires_grad_(True)
        return torch.optim.AdamW([kernel[0] for kernel in self.kernels], LEARNING_RATE, fused=True)

    def _length(self, rows: Rows) -> int:
        return int(rows.lengths.max())

    def _inference_order(self, rows: Rows) -> np.ndarray:
        return np.argsort(rows.lengths, kind="stable")

    def _update(self) -> None:
        self.optimizer.step()
        # Fused AdamW writes in place. Restoring each kernel's output on the protected basis
        # projects its update in two products, with no copy of the old weights.
        with self.torch.no_grad():
            for weight, factor, outputs in self.kernels:
                weight.addmm_(self.torch.addmm(outputs, weight, factor.T, alpha=-1), factor)


def _chunks(indices: np.ndarray, size: int) -> Sequence[np.ndarray]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]
