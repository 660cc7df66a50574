"""Private runs, from the options to what gets shared."""

import logging
import re
import secrets
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import torch
from learning import BAR, NOISE_BAR, fitted_accuracy, ten_patterns
from samples import patterns
from test_ranks import torchrun

import boildown
from boildown import InputError
from boildown.core import tensorfile
from boildown.engine import schedule
from boildown.engine.loop import Distiller
from boildown.evaluation.pairing import data_for
from boildown.privacy import mechanism, releases
from boildown.privacy.effort import Effort
from boildown.training import describing

SHORT = {"ipc": 2, "steps": 4, "epsilon": 2, "check": False}
GUARANTEE = {"epsilon": 2, "delta": 1e-5, "unit": "image"}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return f"hf:{tiny_models.resnet(root / 'resnet')}"


@pytest.fixture(scope="module")
def private(toy):
    return boildown.distill(toy, **SHORT)


@pytest.fixture
def draws(monkeypatch):
    """Grows whenever any budget is spent."""
    seen, noised = [], mechanism.noised
    monkeypatch.setattr(mechanism, "noised", lambda *given: seen.append(None) or noised(*given))
    return seen


def interrupted(stage, *given, step=0, **options):
    def stop(report):
        if report.stage == stage and (not report.point or report.point[0] >= step):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), boildown.watch(stop), pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "CHECKPOINT_SECONDS", -1)
        boildown.distill(*given, **SHORT | options)


def test_a_set_learns_from_the_release_and_from_nothing_else():
    def score(epsilon):
        small = boildown.distill(ten_patterns(), ipc=2, steps=30, epsilon=epsilon, protocol="quick", check=False)
        return fitted_accuracy(small)

    assert score(10) > BAR and score(0.001) < 0.55  # Each of ten classes is right or wrong as a whole.


def test_pictures_for_a_pretrained_model_are_painted_from_the_release(backbone):
    def score(steps):
        small = boildown.distill(ten_patterns(), ipc=1, steps=steps, epsilon=400, network=backbone, check=False)
        return boildown.evaluate(small, ten_patterns(), network=backbone, runs=1, baseline=False)["overall"]["mean"]

    assert score(120) > 0.5 and score(0) < NOISE_BAR


@pytest.mark.parametrize("protocol", ["plain", "quick", "pretrained"])
def test_unlike_data_with_one_release_gives_the_same_bytes_in_all_that_is_shared(
    protocol, backbone, monkeypatch, hurried
):
    name = "of_photos" if protocol == "pretrained" else "of_images"
    release, kept = getattr(releases, name), []
    monkeypatch.setattr(releases, name, lambda *given: kept[0] if kept else kept.append(release(*given)) or kept[0])
    monkeypatch.setattr(secrets, "token_hex", lambda size: protocol)
    images, labels = patterns([60, 7, 25], seed=5)
    dim_grey_and_symmetric = (images // 4 + images[:, :, ::-1] // 4)[..., :1].repeat(3, -1), labels
    network = {"network": backbone} if protocol == "pretrained" else {}
    shared, test = [], patterns([5] * 3, seed=9)
    for data in (patterns([40, 40, 40]), dim_grey_and_symmetric):
        Path("out").mkdir()
        boildown.distill(data, "out/set.safetensors", protocol=protocol, test=test, **SHORT | network)
        for export in ("x.npz", "x.parquet", "folder"):
            boildown.export("out/set.safetensors", f"out/{export}")
        boildown.report(
            "out/set.safetensors",
            "out/x.html",
            data=data,
            test=test,
            runs=1,
            full_epochs=0,
            **network or {"network": "mlp"},
        )
        shared.append({path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()})
        shutil.rmtree("out")
    assert len(shared[0]) == 15 and shared[0] == shared[1]


def test_one_seed_gives_another_set_each_time(toy, private):
    assert not torch.equal(boildown.distill(toy, **SHORT).images, private.images)


@pytest.mark.parametrize("stage", ["Making a stand-in", "Distilling"])
def test_a_run_carries_on_with_the_data_and_the_cache_gone_and_spends_nothing(stage, toy_file, draws, monkeypatch):
    interrupted(stage, toy_file, "set.safetensors", step=2)
    Path("again").mkdir()
    shutil.copy("set.safetensors.release", "again")
    assert draws and Path("set.safetensors.checkpoint").exists() == (stage == "Distilling")
    draws.clear()
    boildown.distill(toy_file, "again/set.safetensors", **SHORT)
    Path(toy_file).unlink()
    monkeypatch.setenv("BOILDOWN_CACHE", "empty")
    small = boildown.distill(toy_file, "set.safetensors", **SHORT | {"check": True})
    assert not draws and small.privacy == GUARANTEE and small.summary["check"] is None
    assert Path("set.safetensors").read_bytes() == Path("again/set.safetensors").read_bytes()
    assert sorted(path.name for path in Path().glob("set*")) == ["set.png", "set.safetensors"]


def test_painting_carries_on_with_the_data_gone(toy_file, backbone, draws):
    interrupted("Distilling", toy_file, "set.safetensors", step=2, network=backbone)
    Path(toy_file).unlink()
    draws.clear()
    with pytest.raises(InputError, match="differs in the pretrained models"):
        boildown.distill(toy_file, "set.safetensors", protocol="plain", **SHORT)
    assert boildown.distill(toy_file, "set.safetensors", network=backbone, **SHORT).privacy == GUARANTEE and not draws


def test_what_is_kept_for_resuming_does_not_name_the_data_and_serves_no_other_run(toy, draws):
    interrupted("Distilling", toy, "set.safetensors", step=2)
    release = tensorfile.read(Path("set.safetensors.release"), "release", 3)
    assert release.keys() == {"identity", "releases", "images"} and release["identity"] == {"epsilon": 2, "delta": 1e-5}
    assert release["releases"][0].keys() == {"name", "privacy", "classes", "shape", "backbones", "held_out", "release"}
    mark = data_for(boildown.distill(toy, **SHORT), toy).train.fingerprint
    assert mark not in repr([release, tensorfile.read(Path("set.safetensors.checkpoint"), "checkpoint", 3)])
    draws.clear()
    for data, epsilon, why in [
        (toy, 1, "epsilon"),
        (patterns([40] * 3, seed=1), 2, "the data"),
        (toy, None, "the data"),
    ]:
        with pytest.raises(InputError, match=f"differs in.*{why}"):
            boildown.distill(data, "set.safetensors", **SHORT | {"epsilon": epsilon})
    assert not draws


def test_ranks_share_one_release(toy_file):
    Path("ranks.py").write_text(
        "import os, boildown\n"
        "from boildown.privacy import mechanism\n"
        "draws, noised = [], mechanism.noised\n"
        "mechanism.noised = lambda sums, size: draws.append(size**-2) or noised(sums, size)\n"
        "with boildown.together():\n"
        f"    small = boildown.distill('toy.npz', 'set.safetensors', device='cpu', **{SHORT})\n"
        "open(os.environ['RANK'], 'w').write(f'{sum(draws)} {small.digest()}')\n"
    )
    done = torchrun(2, "ranks.py")
    assert done.returncode == 0, done.stderr
    (spent, made), (more, same) = (Path(rank).read_text().split() for rank in "01")
    assert float(spent) + float(more) == pytest.approx(mechanism.noise_multiplier(2, 1e-5) ** -2) and made == same


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"method": "herding"}, "picks real images"),
        ({"init": "kmeans"}, "starts from real images"),
        ({"set": ["init= random"]}, "starts from real images"),
        ({"boost": True}, "boost=True"),
        ({"preset": "paper"}, "starts from real images"),
        ({"form": "haba", "ipc": 1}, "ipc"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"epsilon": float("nan")}, "epsilon must be"),
        ({"epsilon": "1"}, "epsilon must be"),
        ({"delta": 1}, "delta must be"),
        ({"epsilon": None, "delta": 1e-6}, "Add `epsilon`"),
    ],
)
def test_bad_options_are_refused_before_anything_is_spent(toy, options, why, draws):
    with pytest.raises(InputError, match=why):
        boildown.distill(toy, **SHORT | options)
    assert not draws


@pytest.mark.parametrize("kind", ["standardised", "levels as floats", "12 bits", "a stray value"])
def test_a_scale_that_was_fitted_to_the_images_is_refused(kind):
    images, labels = patterns([20, 20])
    stray = (images / 255).astype(np.float32)
    stray[0, 0, 0] = 1000
    given = {
        "standardised": images / 64 - 2,
        "levels as floats": images + 0.25,
        "12 bits": images.astype(np.uint16) * 16,
    }
    with pytest.raises(InputError, match="scale of these pixel values"):
        boildown.distill((given.get(kind, stray), labels), **SHORT)


def test_a_dry_run_spends_and_writes_nothing(toy, backbone, draws, monkeypatch):
    monkeypatch.setattr(describing.Describer, "rows", None)
    for options in ({}, {"network": backbone}):
        assert boildown.distill(toy, "set.safetensors", dry_run=True, **SHORT | options)["examples"] == 6
    assert not draws and not any(Path().iterdir())


def test_the_guarantee_is_stated_wherever_the_set_is_described(command, hurried):
    images, labels = patterns([40, 40, 40])
    np.savez("people.npz", images=images, labels=labels, group=np.arange(120) // 2)
    options = "--epsilon", 1.5, "--delta", 1e-6, "--steps", 2, "-o", "set.safetensors", "--json"
    made, wanted = command("distill", "people.npz", *options), {"epsilon": 1.5, "delta": 1e-6, "unit": "group"}
    assert made["privacy"] == command("inspect", "set.safetensors", "--json")["privacy"] == wanted
    assert made["check"]["test_images"] and made["examples"] == 30
    command("export", "set.safetensors", "x.parquet")
    command("report", "set.safetensors", "-o", "x.html")
    page = re.sub("<.*?>", "", Path("x.html").read_text())
    for text in (command("inspect", "set.safetensors"), Path("x.README.md").read_text(), page):
        assert "epsilon 1.5 and delta 1e-06. The unit is one named group" in " ".join(text.split())
    assert "--epsilon 1.5 --delta 1e-06" in Path("x.html").read_text()


def test_scores_and_audits_reach_the_user_and_not_the_page(toy, private, hurried):
    boildown.report(private, "before.html")
    assert boildown.audit(private, toy, network="mlp")["attacks"]
    result = boildown.report(private, "after.html", data=toy, network="mlp", runs=1, full_epochs=0)
    assert result["overall"]["mean"] >= 0 and result["audit"]
    assert Path("before.html").read_text() == Path("after.html").read_text()


def test_later_scores_find_the_private_hold_out_without_the_cache(monkeypatch):
    data, seen = (*patterns([40, 40]), np.arange(80) // 4), []
    monkeypatch.setattr(mechanism.Curator, "counts", lambda self, share: seen.append(self._inputs) or torch.ones(2))
    monkeypatch.setattr("boildown.api.distilling.check_outcome", lambda *_: None)
    small = boildown.distill(data, **SHORT | {"check": True})
    monkeypatch.setenv("BOILDOWN_CACHE", "empty")
    paired, train = data_for(small, data), seen[0].func.__self__
    assert paired.train.fingerprint == train.fingerprint and len(paired.test) == 80 - len(train) > 0


def test_a_timed_run_takes_as_many_steps_however_long_the_data_took(toy, monkeypatch):
    now, sums, step = [0.0], mechanism.Curator.sums, Distiller.step

    def taking(seconds, work):
        def slow(*given, **options):
            now[0] += seconds
            return work(*given, **options)

        return slow

    monkeypatch.setattr(schedule.time, "monotonic", lambda: now[0])
    monkeypatch.setattr("boildown.api.distilling.monotonic", lambda: now[0])
    monkeypatch.setattr(Effort, "surrogate", lambda effort: (4, 2))
    monkeypatch.setattr(Distiller, "step", taking(1, step))
    steps = []
    for seconds in (0, 50):
        monkeypatch.setattr(mechanism.Curator, "sums", taking(seconds, sums))
        steps.append(boildown.distill(toy, **SHORT | {"steps": None, "time": 10}).summary["steps"])
    assert steps == [7, 7]


def test_joined_sets_report_the_composed_budget_or_none(toy, private, small, caplog):
    images, labels = patterns([30, 30], seed=1)
    later = images, labels + 7
    grown = boildown.distill(later, memory=private, **SHORT | {"epsilon": 1})
    assert grown.privacy == grown.summary["privacy"] == GUARANTEE | {"epsilon": pytest.approx(2.3, abs=0.02)}
    assert boildown.merge(private, grown).privacy == grown.privacy
    with pytest.raises(InputError, match="would lose its guarantee"):
        boildown.distill(later, memory=private, **SHORT | {"epsilon": None})
    assert boildown.merge(private, small).privacy is None and "no guarantee" in caplog.text
    with pytest.raises(InputError, match="memory is not private"):
        boildown.distill(later, memory=small, **SHORT)


def test_a_budget_in_bytes_holds_the_guarantee_too(toy):
    boildown.distill(toy, "set.safetensors", bytes=4000, protocol="quick", **SHORT | {"ipc": None})
    assert boildown.load("set.safetensors").privacy == GUARANTEE and Path("set.safetensors").stat().st_size <= 4000


@pytest.mark.parametrize(("released", "advice"), [(1, "No epsilon"), (30, "An epsilon of 8 may be enough")])
def test_advice_on_small_classes_comes_from_the_noisy_counts(toy, released, advice, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "boildown")
    boildown.distill(toy, dry_run=True, **SHORT)
    assert "a class needs 84 training images" in caplog.text and "outweigh" not in caplog.text
    monkeypatch.setattr(mechanism.Curator, "counts", lambda *_: torch.tensor([200.0, 40, released]))
    boildown.distill(toy, **SHORT)
    assert f"images: '1 (about 40)', '2 (about {released})'." in caplog.text and advice in caplog.text


@pytest.mark.parametrize("change", ["groups", "withdrawn, with another cache", "a bad option"])
def test_a_kept_release_serves_only_the_very_data_and_units(change, draws, monkeypatch):
    images, labels = patterns([40, 40, 40])
    np.savez("data.npz", images=images, labels=labels)
    interrupted("Making a stand-in", "data.npz", "set.safetensors", test=patterns([5] * 3, seed=1))
    options = {"group_column": "nobody"} if change == "a bad option" else {}
    if change == "groups":
        np.savez("data.npz", images=images, labels=labels, group=np.arange(120) // 3)
    elif not options:
        np.savez("data.npz", images=images[1:], labels=labels[1:])
        monkeypatch.setenv("BOILDOWN_CACHE", "another")
    with pytest.raises(InputError, match="nobody" if options else "differs in the data"):
        boildown.distill("data.npz", "set.safetensors", test=patterns([5] * 3, seed=1), **SHORT | options)


def test_a_declared_class_is_in_the_set_without_any_image():
    small = boildown.distill(patterns([40, 40]), classes=["1", "rare", "0"], **SHORT)
    assert small.classes == ["1", "rare", "0"] and small.labels.bincount().tolist() == [2, 2, 2]


def test_a_dry_run_plans_the_set_that_a_budget_in_bytes_buys(toy):
    options = SHORT | {"ipc": None, "bytes": 4000, "steps": 1}
    assert boildown.distill(toy, dry_run=True, **options)["examples"] == len(boildown.distill(toy, **options)) > 12
