"""What Python users see: progress, types, reprs, errors and lists."""

import inspect
import io
import logging
import sys
import types
import typing
from pathlib import Path

import pytest
import torch
from samples import encoded, patterns, write

import boildown
from boildown import results
from boildown.api import distilling
from boildown.core.errors import in_python
from boildown.core.protocol import PROTOCOLS
from boildown.core.summary import Summary
from boildown.forms import FORMS
from boildown.inits import INITS, SELECTORS
from boildown.methods import METHODS
from boildown.samplers import SAMPLERS


def mismatches(value, kind, where="result"):
    """Where a value is not of its declared type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind) and isinstance(value, dict):
        hints = typing.get_type_hints(kind)
        wrong = [f"{where}.{key}" for key in (kind.__required_keys__ - value.keys()) | (value.keys() - hints.keys())]
        return wrong + [
            m for key in hints.keys() & value.keys() for m in mismatches(value[key], hints[key], f"{where}.{key}")
        ]
    if origin in (typing.Union, types.UnionType):
        return min((mismatches(value, one, where) for one in arguments), key=len)
    if origin in (list, dict) and isinstance(value, origin):
        return [
            m for item in (value.values() if origin is dict else value) for m in mismatches(item, arguments[-1], where)
        ]
    if origin is typing.Literal:
        return [] if value in arguments else [where]
    plain = not origin and not typing.is_typeddict(kind)
    return (
        [] if kind is typing.Any or (plain and isinstance(value, (int | float) if kind is float else kind)) else [where]
    )


def test_the_checker_of_types_can_fail():
    wrong = {"path": 1, "examples": 2, "dropped": [3], "other": 4}
    assert sorted(mismatches(wrong, results.Exported)) == ["result.dropped", "result.other", "result.path"]


def test_results_are_what_their_types_say(toy, hurried):
    options = {"ipc": 1, "protocol": "quick"}
    small = boildown.distill(toy, "set.safetensors", steps=1, **options)
    write("new.png", encoded(patterns([1])[0][0]))
    for kind, value in [
        (Summary, small.summary),
        (Summary, boildown.prune(toy, "kept.safetensors", keep=0.5, network="mlp").summary),
        (results.Contents, boildown.inspect("kept.safetensors")),
        (results.Report, boildown.report("kept.safetensors", "kept.html", data=toy)),
        (results.DryRun, boildown.distill(toy, dry_run=True, method="random", **options)),
        (results.Evaluation, boildown.evaluate(small, toy, runs=1, full_epochs=1)),
        (results.Audit, boildown.audit(small, toy)),
        (results.Report, boildown.report(small, "page.html", data=toy, runs=1)),
        (results.Comparison, boildown.compare(toy, "sizes", method="random", runs=1, **options | {"ipc": [1, 2]})),
        (results.Continual, boildown.continual(toy, stages=2, method="random", orders=1, **options)),
        (results.Contents, boildown.inspect(toy)),
        (results.Contents, boildown.inspect("set.safetensors")),
        (results.Exported, boildown.export(small, "set.parquet")),
        (results.Predictions, boildown.predict(small, "new.png")),
    ]:
        assert not mismatches(value, kind)
        assert repr(value).startswith(f"{kind.__name__}(") and len(repr(value)) < 1200


def test_distills_overloads_have_all_its_options():
    options = inspect.signature(boildown.distill).parameters.keys() - {"data", "output", "dry_run"}
    assert options == distilling._Options.__annotations__.keys()


def test_the_classes_are_exported_and_say_what_they_hold(toy, small):
    assert isinstance(small, boildown.DistilledSet) and isinstance(toy, boildown.Data)
    assert repr(toy.train) == "Split(96 images of shape [3, 8, 8], 3 classes)"
    assert all(hasattr(boildown, name) for name in boildown.__all__) and not hasattr(boildown, "nothing")


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        ("Pass --test DATA.", "Pass test=DATA."),
        ("Lower --ipc or --size.", "Lower `ipc` or `size`."),
        ("Leave --protocol out, or pass --protocol quick.", 'Leave `protocol` out, or pass protocol="quick".'),
        ("Use --overwrite (or --no-zca).", "Use overwrite=True (or zca=False)."),
        ("as in --set image_lr=0.01.", 'as in set={"image_lr": 0.01}.'),
        ("Pass --label-column NAME, or --split-column.", "Pass label_column=NAME, or `split_column`."),
        ("Pass --group-column 'clip id'.", "Pass group_column='clip id'."),
        ("Try --keep 97.5%, --keep 0.9 or no --keep.", 'Try keep="97.5%", keep=0.9 or no `keep`.'),
        ("Pass --no-flip, --soft-labels or --flip/--no-flip.", "Pass flip=False, soft_labels=True or `flip`."),
        ("Cannot read a--size/--test.png or '--ipc'.", "Cannot read a--size/--test.png or '--ipc'."),
    ],
)
def test_options_are_put_as_arguments(message, wanted):
    assert in_python(message) == wanted


def test_python_and_the_command_each_name_their_own(command, toy_file):
    with pytest.raises(boildown.InputError, match="`time` and `steps` both"):
        boildown.distill(toy_file, time=1, steps=1)
    assert "--time and --steps both" in command("distill", toy_file, "--time", 1, "--steps", 1, code=2)


@pytest.mark.parametrize("block", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_block_that_the_caller_is_in_changes_nothing(toy, block):
    def work():
        small = boildown.distill(toy, ipc=1, steps=2, check=False, set={"precision": "float32"})
        small.protocol = small.protocol.shortened(2, len(small))
        return small.images.tolist(), small.fit().predict_proba(toy.test[0][0]).tolist()

    with block():
        inside = work()
        assert not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")
    assert inside == work()


def test_select_takes_labels_that_numpy_cannot_read():
    class OnGpu(torch.Tensor):
        def __array__(self, *_, **__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

    features, labels = torch.arange(12.0)[:, None] ** 2, (torch.arange(12) % 2).as_subclass(OnGpu)
    wanted = boildown.select(features, 2, labels=[0, 1] * 6).indices
    for given in (labels, list(labels)):
        assert torch.equal(boildown.select(features, 2, labels=given).indices, wanted)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("where", ["terminal", "notebook", "pipe"])
def test_whoever_watches_gets_the_verdict_once_unless_they_ask_for_quiet(toy, hurried, monkeypatch, where):
    monkeypatch.setattr(logging.getLogger("boildown"), "propagate", False)  # To pytest's own handlers.
    monkeypatch.setattr(logging.getLogger("boildown"), "handlers", [])
    screen = Terminal() if where == "terminal" else io.StringIO()
    monkeypatch.setattr(sys, "stdout" if where == "notebook" else "stderr", screen)
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    with boildown.quiet():
        boildown.distill(toy, ipc=1, steps=1, protocol="quick")
    assert not screen.getvalue()
    verdict = boildown.distill(toy, ipc=1, steps=1, protocol="quick").summary["check"]["verdict"]
    assert screen.getvalue().count(verdict) == screen.getvalue().count("Making a set") == (where != "pipe")


def test_everything_that_can_be_chosen_is_listed_with_help(command):
    listed = {kind: {one["name"] for one in some if one["help"]} for kind, some in boildown.choices().items()}
    tables = {"methods": [*METHODS, "paint"], "selectors": [*SELECTORS, "grow"]}
    tables |= {"forms": FORMS, "protocols": PROTOCOLS, "samplers": SAMPLERS}
    assert listed == {kind: set(table) for kind, table in tables.items()} | {"inits": INITS.keys() - SELECTORS.keys()}
    settings = command("choices", "settings", "--method", "dm", "--form", "tiles", "--json")["settings"]
    made = boildown.distill(patterns([9, 9]), ipc=1, method="dm", form="tiles", steps=0, check=False)
    assert {one["name"] for one in settings} == made.run.settings.keys() and "herding" in command("choices")
    assert "Did you mean 'forms'" in command("choices", "form", code=2)


@pytest.mark.parametrize(("option", "sizes"), [("--ipc", (1, 4)), ("--bytes", (3000, 5000))])
def test_compare_plots_accuracy_against_size(command, toy_file, hurried, option, sizes):
    budgets = [word for size in sizes for word in (option, size)]
    found = command(
        "compare", toy_file, "-o", "out", *budgets, "--steps", 1, "--runs", 1, "--protocol", "quick", "--json"
    )
    assert sorted(row[option[2:]] for row in found["results"]) == list(sizes) and found["full"]["mean"] > 0.5
    page = Path("out/report.html").read_text()
    assert page.count("<polyline") == 3 and "all the data" in page
    small, large = (boildown.load(f"out/frepo-pixels-{option[2:]}{size}-seed0.safetensors") for size in sizes)
    assert len(small) < len(large)
