"""The manual's examples run, and its links lead somewhere. Runs are cut short, and all data is generated."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import reference
import tiny_models
import transformers
from samples import class_folders, encoded, patterns, write

from boildown.data import known
from boildown.engine import run
from boildown.evaluation import scoring
from boildown.networks import pretrained
from boildown.privacy.effort import Effort
from boildown.sets import distilled
from boildown.training import ensemble

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text(path):
    return path.read_text("utf-8")


def examples(path):
    found = BLOCK.findall(text(path))
    return [(kind, code) for kind, code in found if kind == "python" or re.search(r"^boildown ", code, re.MULTILINE)]


@pytest.fixture
def as_a_reader(monkeypatch, tmp_path):
    """The files that the examples name, and runs that are cut to a step or two."""
    monkeypatch.setenv("BOILDOWN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Effort, "surrogate", lambda effort: (2 * effort.task.ipc, 2))
    take_steps, train = run.take_steps, distilled.train_model
    monkeypatch.setattr(run, "take_steps", lambda worker, *_: take_steps(worker, 1, None, 0.0, None))
    for user in (distilled, ensemble, scoring):
        monkeypatch.setattr(user, "train_model", lambda protocol, *rest: train(protocol.shortened(2, rest[1]), *rest))
    model = str(tiny_models.vit(tmp_path / "tiny"))
    monkeypatch.setattr(pretrained, "_hub_model", lambda _: pretrained.Pretrained(model))
    for kind in (transformers.AutoImageProcessor, transformers.AutoModelForImageClassification):
        load = kind.from_pretrained
        monkeypatch.setattr(kind, "from_pretrained", lambda _, load=load, **options: load(model, **options))
    monkeypatch.setattr(known, "fetch", lambda _: Path("numbered"))
    for folder, names in {"data": "abc", "january": "ab", "february": "cd", "numbered": "0123456789"}.items():
        class_folders(folder, list(names), each=30)
    for seed, folder in enumerate(("north", "south"), 1):
        class_folders(folder, list("ab"), each=30, seed=seed)
    for i, (image, label) in enumerate(zip(*patterns([12, 12]), strict=True)):
        write(f"photos/{label}/{i}.png", encoded(image.repeat(17, 0).repeat(17, 1)))
    shutil.copy("photos/0/0.png", "new.jpg")


@pytest.mark.parametrize("page", [name for name, path in PAGES.items() if examples(path)])
def test_the_examples_run(page, as_a_reader, command, small):
    scope, ran = {}, 0
    if "-o small.safetensors" not in "".join(code for _, code in examples(PAGES[page]) if "torchrun" not in code):
        command("distill", "data", "--ipc", 2, "--no-check", "-o", "small.safetensors")
    for kind, code in examples(PAGES[page]):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        elif kind == "python":
            exec(code, scope)
            ran += 1
        for line in code.splitlines() if kind == "sh" else ():
            if line.startswith("boildown "):
                command(*shlex.split(line, comments=True)[1:])
                ran += 1
    assert ran


def anchors(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text(path)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', BLOCK.sub("", text(PAGES[page]))):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_every_page_and_picture_can_be_reached():
    everything = "".join(map(text, PAGES.values()))
    assert not [path.name for path in ROOT.glob("docs/*") if not re.search(rf"[(/\"]{path.name}", everything)]


def test_the_reference_is_the_codes():
    assert text(reference.PAGE) == reference.page(), "Run: python tests/reference.py"
