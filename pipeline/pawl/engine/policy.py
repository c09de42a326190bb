"""A `transformers` causal LM with its tokenizer, and the one way in which stages get log-probabilities."""

import copy
import logging
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from pawl import ranks
from pawl.components.training import Lora
from pawl.data.chat import Chat
from pawl.data.renderer import Renderer
from pawl.engine import attention, packing, replica, sharding
from pawl.engine.adapter import Adapter
from pawl.engine.blocks import WORTH_COMPILING, calling, forward, fused, has_compiler
from pawl.engine.loading import load_model
from pawl.engine.prediction import Prediction
from pawl.engine.probe import KeyValueShape, probe
from pawl.engine.tying import is_tied, untie
from pawl.errors import StageError
from pawl.samples import Sample
from pawl.worker.hardware import LOGITS_PER_CHUNK, MICRO_BATCH_TOKENS
from pawl.worker.inspection import context_length
from pawl.worker.setup import Platform

log = logging.getLogger(__name__)
T = TypeVar("T")
Layouts = attention.Layout | Sequence[attention.Layout]
_recomputed = partial(checkpoint, use_reentrant=False)


class Policy:
    """Holds fp32 master weights, and computes under bf16 autocast where the platform says so."""

    def __init__(
        self,
        folder: Path,
        platform: Platform,
        chat: Chat,
        after_reading: Callable[[], None] = lambda: None,
        to_shard: bool = False,
    ) -> None:
        """With `to_shard`, it is of no use before `shard`."""
        self.folder = folder
        self._after_reading = after_reading
        self.chat = chat
        self.device = torch.device(platform.device)
        self.dtype = torch.bfloat16 if platform.precision == "bf16" else torch.float32
        self.model = load_model(folder, self.device, mapped=to_shard)
        after_reading()
        self._skeleton: Any = None
        self.config = self.model.config.get_text_config()
        self.context_length = context_length(self.config)
        self.micro_batch_tokens = MICRO_BATCH_TOKENS[self.device.type]
        self.adapter: Adapter | None = None
        self.compiled = False
        """Whether element-wise work is fused by `torch.compile`, which first takes a while."""
        self.activation_tokens = math.inf
        """How many tokens' activations fit in memory. A larger micro-batch computes them again going backward."""
        self._replica: replica.Replica | None = None
        self.key_value_shape: KeyValueShape | None = None
        if to_shard:
            sharding.settle_outside(self.model, self.blocks, self.device)
        try:
            with sharding.visiting(self.blocks, self.device) if to_shard else nullcontext():
                self.key_value_shape = probe(self)
        except attention.UnsupportedAttentionError as reason:
            log.warning("%s takes the slower, padded path: %s.", type(self.model).__name__, reason)

    @property
    def packed(self) -> bool:
        return self.key_value_shape is not None

    @property
    def sharded(self) -> bool:
        """Whether the ranks share its weights, so that all of them must make each call that uses those."""
        return self._skeleton is not None

    @property
    def structure(self) -> Any:
        """A model to read layers and shapes from: the policy's own or, if that is sharded, a copy without weights."""
        return self._skeleton or self.model

    def shard(self, lora: Lora | None = None) -> None:
        skeleton = sharding.skeleton_of(self.model)
        if lora:
            self.add_adapter(lora)
        if not is_tied(self.model):
            untie(skeleton)
        sharding.shard(self.model, self.blocks, self.device, self.dtype)
        self._skeleton = skeleton
        self._after_reading()

    def release(self) -> None:
        """Drop what a pass without gradient left gathered. Call it before reading or changing a weight's slice."""
        if self.sharded:
            self.model.reshard()

    @cached_property
    def renderer(self) -> Renderer:
        renderer = Renderer.load(self.folder, self.chat, self.model.generation_config)
        self._after_reading()
        return renderer

    @property
    def tokenizer(self) -> Any:
        return self.renderer.tokenizer

    @cached_property
    def blocks(self) -> nn.ModuleList:
        for module in self.model.base_model.modules():
            if isinstance(module, nn.ModuleList) and len(module) == self.config.num_hidden_layers:
                return module
        raise StageError(f"The transformer blocks of {type(self.model).__name__} cannot be found.")

    def add_adapter(self, lora: Lora) -> None:
        """Freeze the weights and train an adapter, which is merged into them when the policy is saved."""
        if self.sharded:
            raise StageError("On several ranks, an adapter must come from the stage's own `lora` option.")
        self.adapter = Adapter(self.model, lora)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """The state of the plain model, with any adapter merged."""
        self.release()
        named = self.adapter.merged_weights() if self.adapter else self.model.state_dict().items()
        return ((name, sharding.whole(weight)) for name, weight in named)

    @property
    def compilable(self) -> bool:
        return self.packed and has_compiler(self.device)

    def repays_compiling(self, tokens: float) -> bool:
        work = tokens * self.config.num_hidden_layers * self.config.hidden_size
        return work >= WORTH_COMPILING[self.device.type] and self.compilable

    def micro_batches(self, samples: Sequence[Sample], whole_groups: bool = False) -> list[list[int]]:
        return (packing.split_groups if whole_groups else packing.split)(samples, self.micro_batch_tokens, self.packed)

    def passes(self, samples: Sequence[Sample], whole_groups: bool = False) -> Iterator[tuple[list[int], bool]]:
        """The micro-batches that are this rank's to run, each with whether it counts or only keeps ranks in step."""
        if not (self.sharded and samples):
            return ((indices, True) for indices in self.micro_batches(samples, whole_groups))
        share = packing.shares(samples, ranks.size(), whole_groups)[ranks.rank()]
        split = self.micro_batches([samples[index] for index in share], whole_groups)
        own = [[share[at] for at in indices] for indices in split]
        return sharding.in_step(own, filler=min(range(len(samples)), key=lambda index: len(samples[index].ids)))

    def from_ranks(self, value: T) -> list[T]:
        """What each rank found in its `passes`."""
        return ranks.gather(value) if self.sharded else [value]

    def states(self, samples: Sequence[Sample]) -> Tensor:
        """One row per target, in the order of `samples`, for `predict` to read."""
        sequences = self._inputs(samples)
        with self.autocast():
            if self.packed:
                tree = packing.PrefixTree(sequences)
                hidden = self.run_tree(tree, attention.TreeLayout(tree, self.device), self.compiled)
                return hidden[_nodes(samples, tree.paths)]
            # Causal models never look right, so padding there needs no mask.
            ids = pad_sequence([torch.tensor(sequence) for sequence in sequences], batch_first=True)
            recomputing = self._recomputes(ids.numel())
            with calling(self.blocks, repeat(partial(_recomputed, forward))) if recomputing else nullcontext():
                logits: Tensor = self.model(input_ids=ids.to(self.device), use_cache=False).logits
            return logits.flatten(0, 1)[_nodes(samples, np.arange(ids.numel()).reshape(ids.shape))]

    @property
    def chunk_size(self) -> int:
        """How many targets' logits fit in memory at a time."""
        logits = LOGITS_PER_CHUNK[self.device.type] * (2 if self.compiled else 1)  # Fused, a logit has fewer copies.
        return int(max(1, logits // self.config.vocab_size))

    def chunks(self, states: Tensor) -> Sequence[Tensor]:
        return torch.split(states, self.chunk_size)

    def predict(self, states: Tensor, temperature: float = 1.0) -> Prediction:
        with self.autocast():
            return Prediction(
                self.logits(states) if self.packed else states, temperature, partial(fused, self.compiled)
            )

    def target_log_probs(self, samples: Sequence[Sample], temperature: float = 1.0) -> list[list[float]]:
        def compute(micro_batch: Sequence[Sample]) -> Iterator[Tensor]:
            ids = torch.tensor([target for sample in micro_batch for target in sample.targets], device=self.device)
            for states, targets in zip(self.chunks(self.states(micro_batch)), self.chunks(ids), strict=True):
                yield self.predict(states, temperature).of(targets)

        return [values.tolist() for values in self.per_target(samples, compute)]

    @torch.no_grad()
    def per_target(
        self, samples: Sequence[Sample], compute: Callable[[Sequence[Sample]], Iterable[Tensor]]
    ) -> list[NDArray[np.float32]]:
        """Each sample's stretch of what `compute` gives for its micro-batch: a value per target, in chunks."""
        found: dict[int, NDArray[np.float32]] = {}
        for indices, counts in self.passes(samples):
            values = torch.cat(list(compute([samples[index] for index in indices]))).float().cpu()
            for index, own in zip(indices, values.split([samples[index].length for index in indices]), strict=True):
                found |= {index: own.numpy()} if counts else {}
        self.release()
        found = dict(ChainMap(*self.from_ranks(found)))
        return [found[index] for index in range(len(samples))]

    def block_states(self, samples: Sequence[Sample], depth: int) -> Tensor:
        """Like `states`, but the output of block `depth`, counting from 1."""
        outputs: list[Tensor] = []

        def keep(module: nn.Module, arguments: object, output: Tensor | tuple[Tensor, ...]) -> None:
            outputs.append(output[0] if isinstance(output, tuple) else output)
            if not self.sharded:  # FSDP must see a pass through.
                raise _Reached

        with self.blocks[depth - 1].register_forward_hook(keep), suppress(_Reached):
            self.states(samples)
        (hidden,) = outputs
        padded = np.arange(hidden.shape[:2].numel()).reshape(hidden.shape[:2])
        paths = packing.PrefixTree(self._inputs(samples)).paths if self.packed else padded
        return hidden.flatten(0, 1)[_nodes(samples, paths)]

    def run_tree(self, tree: packing.PrefixTree, layouts: Layouts, compiled: bool = False) -> Tensor:
        ids, positions = (torch.from_numpy(array).to(self.device) for array in (tree.ids, tree.positions))
        return self.run(ids, positions, layouts, compiled)

    def run(self, ids: Tensor, positions: Tensor, layouts: Layouts, compiled: bool = False) -> Tensor:
        """The final hidden state of each token, given a layout, or one for each block. For the packed path only."""
        call = fused(compiled, forward)
        if self._recomputes(len(ids)):
            call = partial(_recomputed, self._own_attention()(call))
        each = layouts if isinstance(layouts, Sequence) else repeat(layouts)
        base = self.model.run_base if self.sharded else self.model.base_model
        with self._own_attention(), calling(self.blocks, (partial(call, layout=layout) for layout in each)):
            output = base(input_ids=ids[None], position_ids=positions[None], use_cache=False)
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        """The head, with what Granite, Cohere and Gemma do after it. The probe rules out other cases."""
        logits: Tensor = self.model.get_output_embeddings()(hidden)
        if divisor := getattr(self.config, "logits_scaling", None):
            logits = logits / divisor
        if factor := getattr(self.config, "logit_scale", None):
            logits = logits * factor
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def for_sampling(self) -> "Policy":
        """The current weights at compute precision, adapter merged. Each call refreshes the same copy."""
        if not replica.differs_from(self):
            return self
        if self._replica is None or not self._replica.is_built_like(self):
            self._replica = None  # Unless a sampler still holds it, that frees the old copy first.
            self._replica = replica.Replica(self)
        return self._replica.refreshed(self)

    def with_model(self, model: Any) -> "Policy":
        """An uncompiled policy around a copy of this one's model, less any adapter."""
        twin = copy.copy(self)
        twin.model, twin.compiled, twin.adapter, twin._skeleton, twin._replica = model, False, None, None, None
        vars(twin).pop("blocks", None)
        return twin

    def _recomputes(self, tokens: int) -> bool:
        # All ranks or none: a block that runs again may gather weights again.
        return torch.is_grad_enabled() and any(self.from_ranks(tokens > self.activation_tokens))

    def _inputs(self, samples: Sequence[Sample]) -> list[Sequence[int]]:
        sequences = [packing.inputs(sample) for sample in samples]
        if (longest := max(map(len, sequences))) > self.context_length:
            raise StageError(f"A sample of {longest} tokens exceeds the model's context of {self.context_length}.")
        return sequences

    @contextmanager
    def _own_attention(self) -> Iterator[None]:
        # Only for the call, so that `policy.model` stays an ordinary model to plugins.
        usual, self.model.config._attn_implementation = (
            self.model.config._attn_implementation,
            attention.IMPLEMENTATION,
        )
        try:
            yield
        finally:
            self.model.config._attn_implementation = usual


class _Reached(Exception):  # noqa: N818
    """Spares the later blocks."""


def _nodes(samples: Sequence[Sample], paths: Any) -> Tensor:
    """Where the state that predicts each target lies, given where each sample's tokens do."""
    nodes = [path[packing.predicting_positions(sample)] for sample, path in zip(samples, paths, strict=True)]
    return torch.from_numpy(np.concatenate(nodes))
