import csv
import html
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from samples import patterns
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import boildown
from boildown.engine.history import History
from boildown.engine.starts import starts_again
from boildown.evaluation import scoring
from boildown.sets.storage import Storage

NAMES = ["<b>x</b>", "$\\frac{$", "=1+1", "猫", "</span><script>document.title='ran'</script>"]
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def named_data():
    images, labels = patterns([25] * len(NAMES), (8, 8))
    return boildown.read((images, [NAMES[label] for label in labels]))


def test_history_keeps_bounded_means():
    history = History()
    for step in range(1000):
        history.add(step)
    assert history.points()[:2] == [(8, 3.5), (16, 11.5)] and len(history.points()) == 125


def in_browser(path, width):
    """Return the page's text, its width and whether every picture loaded, as Chromium shows it in a frame."""
    probe = """const page = this.contentDocument; page.querySelectorAll('details').forEach(part => part.open = true);
        document.body.textContent = ['seen', page.documentElement.scrollWidth, page.images.length,
        [...page.images].every(image => image.naturalWidth), page.scripts.length, page.body.innerText].join('|')"""
    source = html.escape(Path(path).read_text())
    frame = f'<iframe width="{width}" srcdoc="{source}" onload="{html.escape(probe)}"></iframe>'
    Path("frame.html").write_text(f'<meta charset="utf-8"><body>{frame}')
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={Path('profile').absolute()}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    run = subprocess.run(
        [BROWSER, *flags, "--dump-dom", Path("frame.html").absolute().as_uri()], capture_output=True, timeout=120
    )
    _, shown_width, pictures, loaded, scripts, text = html.unescape(run.stdout.decode().partition("<body>")[2]).split(
        "|", 5
    )
    assert (loaded, scripts) == ("true", "0") and int(shown_width) <= width
    return text, int(pictures)


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_report_in_a_phone_sized_browser():
    small = boildown.distill(data := named_data(), ipc=2, steps=10, protocol="quick", check=False)
    result = boildown.report(small, "page.html", data=data, network="mlp", runs=2)
    (text, pictures), starts = in_browser("page.html", 360), sum(map(len, starts_again(small, data.train)))
    assert text.startswith(result["verdict"]) and pictures == 10 + starts + 1 and starts > 5
    assert all(text.count(name) >= 3 for name in NAMES)
    assert all(heading in text for heading in ("Learned labels", "Loss against time", "Accuracy by class", "Reproduce"))
    assert all(part in text for part in ("All data, mlp", "Kmeans, mlp", "Confusion matrix", "images in each class"))
    assert not re.search(r"""(src|href)=(?!"data:)""", Path("page.html").read_text())


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_report_at_1000_classes():
    small = boildown.distill(patterns([1] * 1000, (4, 4)), method="random", ipc=1, check=False)
    small = replace(
        small, classes=[f"{'long' * 20}{i}" for i in range(1000)], learned=small.targets.roll(1, 1) / 9 + small.targets
    )
    assert "not been scored" in boildown.report(small, "page.html")["verdict"]
    text, pictures = in_browser("page.html", 360)
    assert "of 1,000 in all" in text and pictures == 101 and Path("page.html").stat().st_size < 500_000


@pytest.mark.parametrize(
    "options",
    [
        ("--steps", 4, "--boost", "--set", "clamp=yes", "--form", "tiles", "--flip"),
        ("--method", "kmeans", "--no-flip", "--soft-labels", "--network", "mlp"),
    ],
)
def test_the_reported_command_makes_the_same_set(command, toy_file, options):
    options += ("--ipc", 2, "--seed", 3, "--no-check")
    command("distill", toy_file, "-o", "first.safetensors", *options)
    command("report", "first.safetensors", "-o", "page.html")
    words = shlex.split(html.unescape(re.search("<pre>(.*)</pre>", Path("page.html").read_text())[1]))
    command(words[1], toy_file, *words[3:], "-o", "second.safetensors", "--no-check")
    assert Path("first.safetensors").read_bytes() == Path("second.safetensors").read_bytes()


def test_starts_are_made_again_but_never_show_a_training_image():
    data = boildown.read(patterns([60, 1], (8, 8)))
    small = boildown.distill(data, ipc=2, steps=0, protocol="quick", set={"clamp": False, "bits": 32}, check=False)
    crowd, alone = starts_again(small, data.train)
    assert torch.allclose(crowd, small.images[:2], atol=1e-5) and not len(alone)
    assert starts_again(small, data.test) is None


def test_a_set_shows_its_grid_in_a_notebook(small):
    assert small._repr_png_().startswith(b"\x89PNG")


def test_tensorboard_gets_the_loss(toy):
    small = boildown.distill(toy, ipc=1, steps=5, tensorboard="board", check=False)
    events = EventAccumulator("board").Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([loss for _, loss in small.history], rel=1e-3)


def test_the_ceiling_the_ranking_measures_and_cached_baselines(whitened, toy, monkeypatch):
    small = whitened

    def own():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))

    options = {"runs": 1, "full_epochs": 150, "seed": 5}
    first, mine = boildown.evaluate(small, toy, network=["mlp", own], **options)["results"]
    hard = boildown.evaluate(replace(small, learned=None), toy, network="mlp", baseline=False, runs=1, seed=5)[
        "results"
    ][0]
    assert mine["network"] == "own:own" and first["full"]["mean"] > 0.9
    assert first["hard_label_recovery"] == first["full"]["mean"] - hard["mean"]
    assert first["improvement_over_random"] == first["mean"] - first["random"]["mean"]
    assert first["kept"] == first["mean"] / first["full"]["mean"]
    trained, train = [], scoring.train_model
    monkeypatch.setattr(scoring, "train_model", lambda how, *rest: trained.append(how) or train(how, *rest))
    assert boildown.evaluate(small, toy, network=["mlp", own], **options)["results"] == [first, mine]
    assert {how.recipe.network for how in trained} == {"own:own"}


def test_the_default_ceiling_is_plains_own_training_and_later_verdicts_know_it(monkeypatch, hurried):
    data, trained, train = boildown.read(patterns([200, 200], seed=7), test=patterns([9, 9])), [], scoring.train_model
    monkeypatch.setattr(scoring, "train_model", lambda *given: trained.append(given[0].recipe) or train(*given))
    first, second = (boildown.distill(data, ipc=ipc, steps=0, network="cnn", check=False) for ipc in (1, 2))
    assert "keeps" not in boildown.evaluate(first, data, runs=1)["verdict"]
    full = boildown.evaluate(first, data, runs=1, baseline=False, full_epochs=None)["results"][0]["full"]
    assert (trained[-1].updates(400), full["epochs"]) == (1000, 125)
    assert f"of the {full['mean']:.1%} that all" in boildown.evaluate(second, data, runs=1, seed=3)["verdict"]
    assert "keeps" not in boildown.evaluate(second, data, runs=1, flip=not second.protocol.recipe.flip)["verdict"]


def test_cached_scores_follow_a_sets_pixels(small, toy, hurried):
    blank = replace(small, storage=Storage.of_pixels(torch.zeros_like(small.images)))
    scores = [boildown.evaluate(one, toy, network="cnn", runs=1, baseline=False) for one in (small, blank)]
    assert scores[0]["overall"]["mean"] > 0.5 > scores[1]["overall"]["mean"]


def test_scores_need_no_cache(small, toy, hurried, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("BOILDOWN_CACHE", "file")
    assert "draws" in boildown.report(small, "page.html", data=toy, network="mlp")["verdict"]


def test_the_report_says_when_a_set_holds_real_images(small):
    for real in (False, True):
        boildown.report(replace(small, real=real), "page.html", overwrite=True)
        assert ("holds real images" in Path("page.html").read_text()) == real


def test_compare_carries_on_past_a_failure_and_skips_finished_cells(hurried):
    from boildown.methods.dm import DM

    class Flaky(DM):
        broken = True

        def loss(self, synthetic, real, rng):
            if self.broken:
                raise RuntimeError("=broken")
            return super().loss(synthetic, real, rng)

    data, options = named_data(), {"method": [Flaky, "herding"], "seed": [0, 1], "ipc": 1, "steps": 2, "runs": 1}
    options["protocol"] = "quick"
    first = boildown.compare(data, "out", **options)
    assert [cell["error"] for cell in first["cells"]] == ["=broken", "=broken", None, None]
    with open("out/table.csv", encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))
    assert "accuracy of =1+1" in rows[0] and not any(cell.startswith("=") for row in rows for cell in row)
    assert "=broken" in Path("out/report.html").read_text()
    Flaky.broken, finished = False, Path("out/herding-pixels-seed0.safetensors").stat().st_mtime_ns
    second = boildown.compare(data, "out", **options)
    assert second["cells"][2:] == first["cells"][2:] and sorted(row["runs"] for row in second["results"]) == [2, 2]
    assert Path("out/herding-pixels-seed0.safetensors").stat().st_mtime_ns == finished
    with pytest.raises(boildown.InputError, match="differs in ipc"):
        boildown.compare(data, "out", **options | {"ipc": 2})


def test_compare_lists_the_picks_that_it_scored(command, toy_file, hurried):
    arguments = "compare", toy_file, "-o", "out", "--ipc", 1, "--steps", 1, "--runs", 1, "--network", "mlp"
    found = command(*arguments, "--json")
    (picks,), scored = found["picks"], found["results"][0]["selector"]
    assert (picks["method"], picks["ipc"], picks["accuracies"]) == ("kmeans", 1, scored["accuracies"])
    assert re.search(rf"kmeans +real picks +1 +{scored['mean']:.1%}", command(*arguments))
    with open("out/table.csv", encoding="utf-8-sig") as file:
        last = list(csv.DictReader(file))[-1]
    assert (last["method"], last["form"], float(last["mean"])) == ("kmeans", "real picks", scored["mean"])
    assert "kmeans, real picks" in Path("out/report.html").read_text()
    assert command(*arguments, "--method", "kmeans", "--json")["picks"] == []  # They have a cell of their own now.


def test_compare_makes_and_scores_each_set_for_the_network(toy, hurried):
    def mine():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(8), torch.nn.Linear(8, 3))

    options = {"method": ["frepo", "random"], "ipc": [1, 2], "steps": 1, "runs": 1}
    found = boildown.compare(toy, "out", network=mine, **options)
    assert found["network"] == "own:mine" and found["full"] and len(found["results"]) == 4
    for cell in found["cells"]:
        assert cell["score"]["networks"] == boildown.load(f"out/{cell['name']}.safetensors").protocol.recipe.networks
        assert cell["score"]["networks"] == ["own:mine"]
    assert [picks["ipc"] for picks in found["picks"]] == [1, 2]
    with pytest.raises(boildown.InputError, match="differs in network"):
        boildown.compare(toy, "out", **options)
    with pytest.raises(boildown.InputError, match="takes no pretrained model"):
        boildown.compare(toy, "other", network="hf:some/model", protocol="plain", **options)
    assert not Path("other").exists()


def test_the_compare_command(command, toy_file, hurried):
    arguments = (
        "compare",
        toy_file,
        "--method",
        "kip",
        "--method",
        "random",
        "--form",
        "tiles",
        "--ipc",
        1,
        "--steps",
        2,
        "--runs",
        1,
    )
    assert re.search(r"kip +tiles +\d", command(*arguments, "-o", "out"))
    assert [cell["name"] for cell in command(*arguments, "-o", "out", "--json")["cells"]] == [
        "kip-tiles-seed0",
        "random-pixels-seed0",
    ]
    assert "not empty" in command(*arguments, "-o", ".", code=2)
