"""A replayed step must do what the step itself would."""

import pytest
import torch
from samples import rng
from test_devices import needs_gpu

from boildown.api.planning import Request
from boildown.core import replay
from boildown.core.hardware import onto
from boildown.core.randomness import below, drawn
from boildown.core.replay import Replayer
from boildown.core.tape import current_tape


@pytest.fixture(autouse=True)
def enabled(monkeypatch):
    monkeypatch.setattr(Replayer, "enabled", True)


class PretendRecorder:
    """Like CUDA's, its graphs use the tensors and choices of their capture, and write into its outputs."""

    def __init__(self, device):
        self.has_room = lambda: True

    serves = staticmethod(lambda _: True)
    rehearse = staticmethod(lambda work: work())

    def capture(self, work):
        tape = current_tape()

        def again():
            tape.playing = iter(tape.entries)
            with tape.listening():
                outputs[0].copy_(work()[0])

        return again, (outputs := work())


def shifted_or_scaled(x, generator):
    noise = drawn(lambda generator: torch.rand(3, generator=generator), generator, x.device)
    return (x + noise if below(2, generator) else x * noise,)


def test_a_replay_draws_afresh_and_each_choice_has_its_own_graph(monkeypatch):
    monkeypatch.setattr(replay, "_Recorder", PretendRecorder)
    replayer = Replayer()
    for seed in range(12):
        x, ours, theirs = torch.full((3,), float(seed)), rng(seed), rng(seed)
        assert torch.equal(replayer((), shifted_or_scaled, [x], [ours])[0], shifted_or_scaled(x, theirs)[0])
        assert torch.equal(ours.get_state(), theirs.get_state())
    assert replayer.captures == 2


@pytest.mark.parametrize(
    "work", [lambda x, _: (onto(torch.ones(3), torch.device("meta")),), lambda x, _: shifted_or_scaled(x, rng())]
)
def test_work_that_takes_more_from_the_host_is_never_replayed(monkeypatch, work):
    monkeypatch.setattr(replay, "_Recorder", PretendRecorder)
    replayer = Replayer()
    for _ in range(2):
        replayer((), work, [torch.ones(3)], [rng()])
    assert not replayer.captures


@needs_gpu
@pytest.mark.parametrize("protocol", ["plain", "quick"])
def test_replayed_steps_give_the_images_that_direct_ones_do(toy, monkeypatch, protocol):
    def run():
        settings = {"precision": "float32", "lifetime": 6, "max_examples": 9, "image_lr": 0.01}
        plan = Request.of(4, "frepo", settings, protocol=protocol, device="cuda").plan(toy)
        distiller = plan.maker.start(plan, toy, None).stepper
        start = distiller.synthetic().x.detach().clone()
        with plan.task.hardware.without_tf32():
            for _ in range(40):
                distiller.step(0.1)
        return distiller.synthetic().x.detach() - start, distiller._learning

    replayed, replayer = run()
    monkeypatch.setattr(Replayer, "enabled", False)
    direct, _ = run()
    assert replayer.enabled and 0 < replayer.captures < 30
    assert (replayed - direct).norm() < 0.05 * direct.norm()
