"""Replay work as a CUDA graph. Python takes several times as long to launch a small network's kernels as they run."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from boildown.core.hardware import fill
from boildown.core.tape import Entry, Tape

log = logging.getLogger(__name__)
Work = Callable[..., tuple[Tensor, ...]]
_MOST_GRAPHS = 64
_MOST_MEMORY = 0.25  # Of the GPU's. A graph keeps its own, and work that large keeps the GPU busy anyway.


class _Graph(NamedTuple):
    replay: Callable[[], None]
    entries: list[Entry]
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]
    gradients: list[Tensor | None]


class Replayer:
    """Runs work directly the first time that it makes each series of random choices, and from then on as a graph.

    A replay runs no Python. So the work may depend only on its inputs, on tensors that change in place, on
    `drawn` and `below`, and on what its `key` stands for. Its results last until the next call.
    """

    enabled = False  # Until `tests/test_replay.py` has passed on a real GPU.

    def __init__(self, learned: Sequence[Tensor] = ()) -> None:
        """The work leaves gradients on `learned`."""
        self.learned, self.captures = learned, 0
        self._graphs: dict[Hashable, list[_Graph]] = {}
        self._recorder: _Recorder | None = None

    def __call__(
        self, key: Hashable | None, work: Work, inputs: Sequence[Tensor], streams: Sequence[Generator] = ()
    ) -> tuple[Tensor, ...]:
        """`work(*inputs, *streams)`. It is never replayed without a `key`, or on a CPU."""
        if key is None or not self.enabled or not _Recorder.serves(inputs[0].device):
            return work(*inputs, *streams)
        graphs = self._graphs.setdefault((key, *(part.shape for part in inputs)), [])
        states = [rng.get_state() for rng in streams]
        for graph in graphs:
            if _draws_again(graph.entries, streams):
                return self._replayed(graph, inputs)
            for rng, state in zip(streams, states, strict=True):
                rng.set_state(state)
        self._recorder = recorder = self._recorder or _Recorder(inputs[0].device)
        with (tape := Tape(list(streams))).listening():
            outputs = recorder.rehearse(lambda: work(*inputs, *streams))
        self.enabled = tape.whole and self.captures < _MOST_GRAPHS and recorder.has_room()
        if self.enabled:
            try:
                graphs.append(self._captured(recorder, work, inputs, tape))
            except RuntimeError as error:  # Some builds of torch solve linear systems with the host's help.
                log.debug("A step cannot be replayed: %s", error)
                self.enabled = False
        return outputs

    def _captured(self, recorder: _Recorder, work: Work, inputs: Sequence[Tensor], tape: Tape) -> _Graph:
        own, gradients = [part.clone() for part in inputs], self._swap_gradients([None] * len(self.learned))
        tape.playing = iter(tape.entries)
        try:
            with tape.listening():
                replay, outputs = recorder.capture(lambda: work(*own, *tape.streams))
        finally:
            gradients = self._swap_gradients(gradients)
        self.captures += 1
        return _Graph(replay, tape.entries, own, outputs, gradients)

    def _replayed(self, graph: _Graph, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        for own, given in zip(graph.inputs, inputs, strict=True):
            own.copy_(given)
        graph.replay()
        self._swap_gradients(graph.gradients)
        return graph.outputs

    def _swap_gradients(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        before = [parameter.grad for parameter in self.learned]
        for parameter, gradient in zip(self.learned, gradients, strict=True):
            parameter.grad = gradient
        return before


def _draws_again(entries: Sequence[Entry], streams: Sequence[Generator]) -> bool:
    """Fill a graph's random tensors, and say whether the choices came out as they did for it."""
    for draw, stream, noted in entries:
        value = draw(streams[stream])
        if isinstance(value, Tensor) and isinstance(noted, Tensor):
            fill(noted, value)
        elif value != noted:
            return False
    return True


class _Recorder:
    """CUDA's side. `torch.cuda.graph` would wait for the device and empty the allocator's cache at each capture."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream, self.pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    @staticmethod
    def serves(device: torch.device) -> bool:
        return device.type == "cuda"

    def has_room(self) -> bool:
        total = torch.cuda.get_device_properties(self.device).total_memory
        return torch.cuda.memory_reserved(self.device) < _MOST_MEMORY * total

    def rehearse(self, work: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        """Libraries set themselves up for a stream on first use, which must not happen inside a capture."""
        self.stream.wait_stream(usual := torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.stream):
            outputs = work()
        usual.wait_stream(self.stream)
        return outputs

    def capture(self, work: Callable[[], tuple[Tensor, ...]]) -> tuple[Callable[[], None], tuple[Tensor, ...]]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self.stream):
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                return graph.replay, work()
            finally:
                graph.capture_end()
