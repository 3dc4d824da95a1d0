"""The contenders of `benchmark.py`: this code, and transformers' PyTorch BERT used in three ways.

Each trains with Eq. 7 against fixed prototypes, without dropout, and returns when its work is done.
"""

import copy
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cl_jax.core.rows import Rows

BATCH, PROTECTED, CLASSES, LEARNING_RATE, THRESHOLD = 5, 70, 80, 2e-5, 0.2
COMPARED = 8  # Test rows on which the contenders' features are compared, before any training.


class ClJax:
    """The runner's own trainer, as it stands in the last task of `fewrel.py`."""

    def __init__(self, overrides: dict[str, str]) -> None:
        import jax

        from cl_jax import configs, method
        from cl_jax.runs import experiment

        self.compile_seconds, self.dtype = 0.0, overrides["dtype"]
        jax.config.update("jax_enable_compilation_cache", False)
        jax.monitoring.register_event_duration_secs_listener(self._count_compiling)
        built = experiment.build(configs.load("fewrel.py", overrides))
        self.trainer = trainer = built.trainer
        encoder, rows = trainer.encoder, built.corpus.train
        state = trainer.start(0, rows)
        self.untrained_features = encoder.features(state, built.corpus.test[:COMPARED])
        firsts = rows[np.unique(rows.labels, return_index=True)[1]]
        state = method.with_class_means(encoder, state, firsts)
        self.state = encoder.protect(state, firsts[:PROTECTED])
        task = method.Task(0, rows, built.corpus.names, (0,))
        self.phase, _, last = trainer.method.phases(trainer.model, task)

        # Compile all that a whole order does: scoring, stage three, and every shape of batch.
        encoder.scores(self.state, firsts[:BATCH])
        (only,) = trainer.train(self.state, last, firsts[:BATCH], task.rng())
        self.state = only.state
        by_shapes = {}
        for members in task.rng().integers(len(rows), size=(2000, BATCH)).tolist():
            batch = trainer.model.training_batch(rows, members, BATCH, 1)
            by_shapes[batch.tokens.shape, batch.grid is None] = members
        for members in by_shapes.values():
            self.train(rows[members], 0)

    def _count_compiling(self, event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            self.compile_seconds += duration_secs

    def train(self, rows: Rows, seed: int) -> None:
        import jax

        for so_far in self.trainer.train(self.state, self.phase, rows, np.random.default_rng(seed)):
            self.state = so_far.state
        jax.block_until_ready(self.state.weights)

    def infer(self, rows: Rows) -> np.ndarray:
        self.trainer.encoder.forget()
        return self.trainer.encoder.features(self.state, rows)

    def matmul_seconds(self, size: int) -> float:
        import jax.numpy as jnp

        x = jnp.ones((size, size), self.dtype)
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
        self.bert = transformers.BertModel.from_pretrained(
            folder, add_pooling_layer=False, dtype=torch.float32
        )
        self.bert.to(self.device).eval()
        self.prototypes = torch.randn(CLASSES, self.bert.config.hidden_size, device=self.device)
        self.optimizer, self.answering = self._optimizer(), self.bert

    def _optimizer(self) -> Any:
        return self.torch.optim.Adam(self.bert.parameters(), LEARNING_RATE)

    def _length(self, rows: Rows) -> int:
        return rows.tokens.shape[1]

    def _inference_order(self, rows: Rows) -> np.ndarray:
        return np.arange(len(rows))

    def _update(self) -> None:
        self.optimizer.step()

    def _tensors(self, rows: Rows, length: int | None = None) -> list[Any]:
        """Tokens, lengths, read-out positions and labels, on the device."""
        tokens = rows.tokens[:, : length or self._length(rows)]
        columns = tokens, rows.lengths, rows.readout, rows.labels
        return [
            self.torch.as_tensor(column.astype(np.int64), device=self.device) for column in columns
        ]

    def _features(self, bert: Any, tokens: Any, lengths: Any, readout: Any) -> Any:
        """It never waits for the device, so a CUDA graph can hold it."""
        torch, (count, length) = self.torch, tokens.shape
        mask = torch.arange(length, device=self.device) < lengths[:, None, None, None]
        with torch.autocast(self.device, self.dtype, self.dtype != bert.dtype, cache_enabled=False):
            hidden = bert(tokens, mask.expand(-1, 1, length, -1)).last_hidden_state
        return hidden[torch.arange(count, device=self.device), readout].float()

    def _loss(self, tensors: Sequence[Any]) -> Any:
        functional, (*inputs, labels) = self.torch.nn.functional, tensors
        features = self._features(self.bert, *inputs)
        scores = functional.cosine_similarity(features[:, None], self.prototypes, dim=-1)
        is_gold = self.torch.arange(CLASSES, device=self.device) == labels[:, None]
        rival = scores.masked_fill(is_gold, -np.inf).amax(1, keepdim=True)
        close = (scores.gather(1, labels[:, None]) - scores < THRESHOLD) | (scores == rival)
        confusable = scores.masked_fill(~close, -np.inf)
        return sum(functional.cross_entropy(logits, labels) for logits in (scores, confusable))

    def _step(self, tensors: Sequence[Any]) -> None:
        self.optimizer.zero_grad()
        self._loss(tensors).backward()
        self._update()

    def _train_batch(self, rows: Rows) -> None:
        self._step(self._tensors(rows))

    def train(self, rows: Rows, seed: int) -> None:
        for batch in _chunks(np.random.default_rng(seed).permutation(len(rows)), BATCH):
            self._train_batch(rows[batch])
        self._wait()

    def infer(self, rows: Rows) -> np.ndarray:
        order = self._inference_order(rows)
        with self.torch.inference_mode():
            size = 32 if self.device == "cpu" else 512
            parts = [
                self._features(self.answering, *self._tensors(rows[batch])[:3])
                for batch in _chunks(order, size)
            ]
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
        weights = [kernel[0] for kernel in self.kernels]
        return torch.optim.AdamW(
            weights, LEARNING_RATE, fused=True, capturable=self.device == "cuda"
        )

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


class Graphed(Tuned):
    """The strongest peer on a GPU: `Tuned`'s step in bfloat16, replayed from a CUDA graph.

    There is a graph for every eighth length. Inference uses a copy with bfloat16 weights. Without
    CUDA the same steps run one by one, which checks the code and measures nothing of use.
    """

    def __init__(self, folder: Path, dtype: str) -> None:
        super().__init__(folder, "bfloat16")
        self.answering = copy.deepcopy(self.bert).to(self.dtype)
        self.graphs: dict[int, tuple[Any, list[Any]]] = {}
        started = time.perf_counter()
        if self.device == "cuda":
            self.graphs = {length: self._capture(length) for length in range(8, 129, 8)}
        self.compile_seconds = time.perf_counter() - started

    def _capture(self, length: int) -> tuple[Any, list[Any]]:
        cuda = self.torch.cuda
        inputs = self._tensors(Rows.from_tokens([[1] * length] * BATCH, 0, length))
        (side := cuda.Stream()).wait_stream(cuda.current_stream())
        with cuda.stream(side):  # PyTorch must allocate its workspaces before a capture.
            for _ in range(3):
                self._step(inputs)
        cuda.current_stream().wait_stream(side)
        self.optimizer.zero_grad()
        with cuda.graph(graph := cuda.CUDAGraph()):
            self._step(inputs)
        return graph, inputs

    def _train_batch(self, rows: Rows) -> None:
        tensors = self._tensors(rows, length := -(-self._length(rows) // 8) * 8)
        if not self.graphs:
            return self._step(tensors)
        graph, inputs = self.graphs[length]
        for target, values in zip(inputs, tensors, strict=True):
            target.copy_(values)
        graph.replay()


def _chunks(indices: np.ndarray, size: int) -> Sequence[np.ndarray]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]
