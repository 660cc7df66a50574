"""What CUDA demands, checked without a GPU by standing in for the parts of torch that would meet one."""

import logging
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pytest
import torch
from samples import CPU, rng
from torch import distributed, nn
from torch.utils._python_dispatch import TorchDispatchMode

import boildown
from boildown.core import hardware, world
from boildown.core.hardware import Hardware
from boildown.core.randomness import as_global
from boildown.core.recipe import Recipe
from boildown.core.task import Batch, centred_targets
from boildown.networks import network, pretrained
from boildown.networks.catalogue import build_network
from boildown.training import preparation
from boildown.training.trainer import Trainer

GPU = torch.device("cuda", 1)


class CudaRules(TorchDispatchMode):
    """The checks of IndexKernel.cu and FusedAdamWKernel.cu, which the CPU's kernels do not make."""

    fused = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.index.Tensor:
            assert args[0].dtype != torch.uint16
        if operation.overloadpacket is torch.ops.aten._fused_adamw_:
            self.fused += 1
            for *tensors, count in zip(*args[:4], args[5], strict=True):
                assert len({layout(tensor) for tensor in tensors}) == 1
                assert (count.dtype, count.device) == (torch.float32, tensors[0].device)
        return operation(*args, **(kwargs or {}))


def layout(tensor):
    strides = tuple(stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)
    return tensor.dtype, tensor.device, tensor.shape, strides


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs. Returns a list whose last entry is the current one."""
    current = [0]
    stand_ins = {"is_available": lambda: True, "device_count": lambda: 2, "get_device_capability": lambda _: (8, 0)}
    for name, function in (stand_ins | {"set_device": current.append, "current_device": lambda: current[-1]}).items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(hardware, "_run_a_kernel", lambda _: None)
    return current


def test_16_bit_images_are_looked_up_on_the_device(monkeypatch):
    monkeypatch.setattr(preparation, "_has_room", lambda *_: True)
    pixels = np.array([[0, 1], [32_768, 65_535], [7, 40_000]], np.uint16)
    with CudaRules():
        found = preparation._rows(pixels.__getitem__, 3, CPU.device)(torch.tensor([2, 1]))
    assert found.float().tolist() == [[7, 40_000], [32_768, 65_535]]


@pytest.mark.parametrize("name", ["vgg", "cnn", "resnet", "conv", "mlp"])
@pytest.mark.parametrize("channels", [1, 3])
def test_fused_adamw_gets_tensors_of_one_layout(name, channels):
    trainer = Trainer.fresh(Recipe(network=name, width=4, optimiser="adamw"), (channels, 8, 8), 2, CPU, rng())
    labels = torch.arange(2)
    with CudaRules() as rules:
        trainer.update(Batch.of(torch.rand(2, channels, 8, 8), labels, centred_targets(labels, 2)), 0.1, rng())
    assert rules.fused == 1


def test_dropout_on_a_gpu_repeats_and_leaves_the_callers_stream(monkeypatch):
    own = build_network("own:it", 8, (3, 8, 8), 3, CPU, rng(), {"own:it": nn.Dropout}).to("meta")
    monkeypatch.setattr(
        network, "as_global", lambda rng, device: as_global(rng, GPU if device.type == "meta" else None)
    )
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "default_generators", (None, generator := rng(5)))

    def mask(seed):
        with own.dropout_from(rng(seed)):
            return torch.rand(4, generator=generator).tolist()

    assert mask(0) == mask(0) != mask(1)
    assert torch.equal(generator.get_state(), rng(5).get_state())


def test_tf32_is_off_during_a_run_and_the_scripts_choice_returns(toy, monkeypatch, request):
    switches, seen = (torch.backends.cuda.matmul, torch.backends.cudnn.conv), set()
    without_tf32 = Hardware.without_tf32
    monkeypatch.setattr(Hardware, "without_tf32", lambda self: without_tf32(replace(self, device=GPU)))
    request.addfinalizer(partial(setattr, switches[0], "fp32_precision", switches[0].fp32_precision))
    switches[0].fp32_precision = "tf32"
    with boildown.watch(lambda _: seen.update(switch.fp32_precision for switch in switches)):
        boildown.distill(toy, ipc=1, steps=1, method="dm", set={"precision": "float32"}, check=False)
    assert seen == {"ieee"} and [switch.fp32_precision for switch in switches] == ["tf32", "tf32"]
    assert torch.backends.cudnn.allow_tf32


def test_auto_passes_over_a_gpu_that_torch_has_no_code_for(gpus, monkeypatch, caplog):
    def fail(_):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice.")

    assert Hardware.detect().device == torch.device("cuda", 0)
    monkeypatch.setattr(hardware, "_run_a_kernel", fail)
    assert Hardware.detect().device == CPU.device and "no kernel image" in caplog.text
    with pytest.raises(boildown.InputError, match=r"no kernel image.*--device cpu"):
        Hardware.detect("cuda")


def test_nccl_and_a_gpu_are_taken_only_by_a_run_that_uses_them(gpus, monkeypatch):
    started, ended = [], []
    for name, value in {"MASTER_ADDR": "127.0.0.1", "RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    for name in ("init_process_group", "new_group"):
        monkeypatch.setattr(distributed, name, lambda backend, timeout: started.append(backend) or backend)
    monkeypatch.setattr(distributed, "destroy_process_group", lambda group="default": ended.append(group))
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr(distributed, "all_reduce", lambda tensor, group: None)
    with boildown.together():
        Hardware.detect("cpu").world.add_up(torch.ones(1))
        assert set(started) == {"gloo"} and gpus == [0]
        assert Hardware.detect().device == GPU and world._group(on_gpu=True) == "nccl"
    assert ended == ["nccl", "gloo", "default"]


def test_each_user_of_a_hub_backbone_gets_its_own(monkeypatch):
    monkeypatch.setattr(pretrained, "_hub_model", lru_cache(lambda _: nn.Linear(2, 2)))
    factory = pretrained.from_hub("hf:owner/model")
    first = factory()
    factory().to("meta")
    assert first.weight.is_cpu and torch.equal(factory().weight, first.weight)


def test_every_run_says_where_it_runs(toy, small, hurried, caplog):
    brief = replace(small, protocol=small.protocol.shortened(1, len(small)).changed(network="mlp"))
    runs = {
        "Making a set": lambda: boildown.distill(toy, ipc=1, method="random", check=False, device="cpu"),
        "Scoring": lambda: boildown.evaluate(brief, toy, runs=1, baseline=False, device="cpu"),
        "Training": lambda: brief.fit(device="cpu"),
    }
    for start, run in runs.items():
        with caplog.at_level(logging.INFO, "boildown"):
            run()
        assert any(line.startswith(start) and "on the CPU" in line for line in caplog.messages)
