"""The commands. Each passes its options on by name, and takes its defaults from the function behind it."""

import inspect as introspect
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import boildown
from boildown.api.options import budget_name
from boildown.cli import views
from boildown.cli.inspection import inspected
from boildown.cli.session import perform

app = typer.Typer(
    help="Make a labelled image dataset smaller, and learn what that costs in accuracy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """`signature` would evaluate the annotations, and so import torch, which `--help` should not wait for."""
    inner = introspect.unwrap(function)
    positional = inner.__code__.co_varnames[: inner.__code__.co_argcount]
    return dict(zip(positional[::-1], (inner.__defaults__ or ())[::-1], strict=False)) | (inner.__kwdefaults__ or {})


_DISTILL, _EVALUATE = _defaults(boildown.distill), _defaults(boildown.evaluate)
_REPORT, _COMPARE, _CONVERT = _defaults(boildown.report), _defaults(boildown.compare), _defaults(boildown.convert)
_CONTINUAL, _AUDIT = _defaults(boildown.continual), _defaults(boildown.audit)
_PRUNE, _MERGE = _defaults(boildown.prune), _defaults(boildown.merge)
_PREDICT, _CHOICES = _defaults(boildown.predict), _defaults(boildown.choices)
_NETWORKS = (
    "vgg, cnn, resnet, conv, conv-bn, conv-in, conv-avg, convnet, conv-rfad, mlp, alexnet, vgg11, resnet18, "
    "hf:MODEL or module:factory"
)
_SELECTORS = "random, herding, kcenter, kmeans, ntk-coreset, lightweight-coreset, grow"

_DATA = "A path, or digits, mnist, fashion-mnist, cifar10, cifar100, tiny-imagenet, cub200, imagenette or imagewoof."
DataArgument = Annotated[str, Argument(metavar="DATA", help=_DATA)]
SetArgument = Annotated[str, Argument(metavar="SET", help="A .safetensors file that boildown wrote.")]
Size = Annotated[str | None, Option(help="A side such as 32, or WIDTHxHEIGHT. By default small images keep theirs.")]
Test = Annotated[str | None, Option(metavar="DATA", help="Test data, in place of the source's own or a hold-out.")]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="A table's column of classes.")]
GroupColumn = Annotated[str | None, Option(metavar="NAME", help="Its column of groups, such as patients.")]
SplitColumn = Annotated[str | None, Option(metavar="NAME", help="Its column of train, val and test.")]
Classes = Annotated[list[str] | None, Option(metavar="A,B,...", help="The classes to read, in order; or repeat it.")]
Page = Annotated[str | None, Option("--output", "-o", metavar="x.html", help="Also write a page.")]
MethodName = Annotated[
    str | None,
    Option(
        help=f"frepo, kip, rfad, dc, dsa, dm, mtt, paint; a selector ({_SELECTORS}); or file.py:Class.",
        show_default="frepo, or paint for photos and large sets",
    ),
]
Epsilon = Annotated[float | None, Option(help="Make the set differentially private; try 1.")]
Delta = Annotated[float, Option(help="The other half of that guarantee.")]
Disjoint = Annotated[bool, Option("--disjoint", help="Declare that no person is behind two of the private sources.")]
SoftLabels = Annotated[bool, Option("--soft-labels", help="Give each image a fixed row of a teacher's probabilities.")]
Flip = Annotated[bool | None, Option(help="Mirror images in training. By default, if every class allows it.")]
Settings = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="One setting; repeatable.")]
Ipc = Annotated[int, Option(help="Storage budget, in images for each class.")]
Time = Annotated[str | None, Option(help="Time up to the saved set: 90, 90s, 5m or 2h.")]
Steps = Annotated[int | None, Option(help="A fixed length instead, which gives the same bytes each time on one CPU.")]
Preset = Annotated[str, Option(help="fast is our recipe; paper is the authors'.")]
_PROTOCOLS = (
    "plain (an ordinary loop on 8-bit files), pretrained (a head on a frozen model), quick, frepo, dc, krr or rfad"
)
_FINETUNE = "finetune (all of a pretrained model)"
Protocol = Annotated[str | None, Option(help=f"{_PROTOCOLS}; or {_FINETUNE}. By default the set's own.")]
MadeFor = Annotated[
    str | None,
    Option(help=f"The training to distil for: {_PROTOCOLS}. By default the method's own, or pretrained for photos."),
]
Networks = Annotated[list[str] | None, Option(help=f"One or more of {_NETWORKS}.")]
Runs = Annotated[int, Option(help="Networks to train for each score.")]
FullEpochs = Annotated[int | None, Option(help="Epochs on all the data, for the ceiling; 0 for none.")]
Seed = Annotated[int, Option(help="Seed of every random choice.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]


def _passed(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name != "as_json"}


def _name_of(data: str) -> str:
    return Path(data).absolute().name.lstrip(".").partition(".")[0] or "data"


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"boildown {boildown.__version__}")
        raise typer.Exit


@app.callback()
def _top(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    pass


@app.command()
def distill(
    data: Annotated[str | None, Argument(metavar="DATA", help=f"{_DATA} With --release, it may be left out.")] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="SET", help="By default NAME-ipcN.safetensors, here.")
    ] = _DISTILL["output"],
    ipc: Annotated[
        int | None,
        Option(help="Storage budget, in images for each class.", show_default="10, or fewer for small classes"),
    ] = _DISTILL["ipc"],
    bytes: Annotated[
        str | None, Option(metavar="SIZE", help="A budget for the whole file instead, as in 120kB.")
    ] = _DISTILL["bytes"],
    epsilon: Epsilon = _DISTILL["epsilon"],
    delta: Delta = _DISTILL["delta"],
    release: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Keep the noisy release here, or use it again; repeat it to add several."),
    ] = _DISTILL["release"],
    disjoint: Disjoint = _DISTILL["disjoint"],
    time: Time = _DISTILL["time"],
    steps: Steps = _DISTILL["steps"],
    method: MethodName = _DISTILL["method"],
    form: Annotated[str, Option(help="How the budget is spent: pixels, tiles, haba or basis.")] = _DISTILL["form"],
    init: Annotated[str | None, Option(help="What to start from: centres, noise or a selector.")] = _DISTILL["init"],
    sampler: Annotated[str | None, Option(help="How real batches are drawn: uniform or loss.")] = _DISTILL["sampler"],
    boost: Annotated[bool, Option("--boost", help="Distil-Boost: a coreset init and the loss sampler.")] = _DISTILL[
        "boost"
    ],
    preset: Preset = _DISTILL["preset"],
    protocol: MadeFor = _DISTILL["protocol"],
    network: Annotated[str | None, Option(help=f"Distil for {_NETWORKS}.")] = _DISTILL["network"],
    size: Size = _DISTILL["size"],
    test: Test = _DISTILL["test"],
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    classes: Classes = None,
    seed: Seed = _DISTILL["seed"],
    device: Device = _DISTILL["device"],
    config: Annotated[str | None, Option(metavar="FILE.toml", help="A file of settings.")] = _DISTILL["config"],
    set: Settings = _DISTILL["set"],
    memory: Annotated[str | None, Option(metavar="SET", help="Fold the data into this earlier set.")] = _DISTILL[
        "memory"
    ],
    growing: Annotated[bool, Option("--growing", help="More classes will join the set later.")] = _DISTILL["growing"],
    flip: Flip = _DISTILL["flip"],
    soft_labels: SoftLabels = _DISTILL["soft_labels"],
    check: Annotated[bool, Option(help="End by comparing with a random subset.")] = _DISTILL["check"],
    dry_run: Annotated[bool, Option("--dry-run", help="Only predict time, memory and disk.")] = _DISTILL["dry_run"],
    tensorboard: Annotated[str | None, Option(metavar="FOLDER", help="Write the loss curve here.")] = _DISTILL[
        "tensorboard"
    ],
    overwrite: Overwrite = _DISTILL["overwrite"],
    as_json: AsJson = False,
) -> None:
    """Distil a dataset into a set. After an interruption, the same command carries on."""
    options = _passed(locals())
    options["output"] = output or (
        lambda count: f"{_name_of(data or (release or [''])[0])}-{budget_name(count, bytes)}.safetensors"
    )
    if dry_run:
        perform(lambda: boildown.distill(**options), views.predicted, as_json, shared=True)
    else:
        perform(lambda: boildown.distill(**options).summary, views.distilled, as_json, shared=True)


@app.command()
def prune(
    data: DataArgument,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv list, a new folder for the original files, or a .safetensors set. By default NAME-pruned.csv.",
        ),
    ] = _PRUNE["output"],
    keep: Annotated[
        str | None, Option(metavar="SHARE", help="Of the whole data's accuracy.", show_default="95%")
    ] = _PRUNE["keep"],
    ipc: Annotated[int | None, Option(help="A size instead, in images for each class on average.")] = _PRUNE["ipc"],
    soft_labels: SoftLabels = _PRUNE["soft_labels"],
    network: Annotated[str | None, Option(help=f"Pick for {_NETWORKS}.")] = _PRUNE["network"],
    protocol: Annotated[str | None, Option(help="plain, or pretrained, the default for photos.")] = _PRUNE["protocol"],
    flip: Flip = _PRUNE["flip"],
    time: Time = _PRUNE["time"],
    size: Size = _PRUNE["size"],
    test: Test = _PRUNE["test"],
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    classes: Classes = None,
    seed: Seed = _PRUNE["seed"],
    device: Device = _PRUNE["device"],
    check: Annotated[bool, Option(help="End by scoring on the test split, beside random images.")] = _PRUNE["check"],
    overwrite: Overwrite = _PRUNE["overwrite"],
    as_json: AsJson = False,
) -> None:
    """Pick the fewest real images that keep a share of the accuracy. The same command carries on if stopped."""
    options = _passed(locals())
    options["output"] = output or f"{_name_of(data)}-pruned.csv"
    perform(lambda: boildown.prune(**options).summary, views.pruned, as_json)


@app.command()
def evaluate(
    set: SetArgument,
    data: DataArgument,
    protocol: Protocol = _EVALUATE["protocol"],
    network: Networks = _EVALUATE["network"],
    runs: Runs = _EVALUATE["runs"],
    baseline: Annotated[bool, Option(help="Also score random subsets of the same storage.")] = _EVALUATE["baseline"],
    full_epochs: FullEpochs = _EVALUATE["full_epochs"],
    flip: Annotated[bool | None, Option(help="Mirror in augmentation; the protocol's choice by default.")] = _EVALUATE[
        "flip"
    ],
    test: Test = _EVALUATE["test"],
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    classes: Classes = None,
    seed: Seed = _EVALUATE["seed"],
    device: Device = _EVALUATE["device"],
    as_json: AsJson = False,
) -> None:
    """Train fresh networks on a set, and score them on the data's test split."""
    options = _passed(locals())
    perform(lambda: boildown.evaluate(**options), views.evaluated, as_json, shared=True)


@app.command()
def predict(
    set: SetArgument,
    files: Annotated[list[str], Argument(metavar="FILES...", help="Image files, or folders to search for them.")],
    output: Annotated[str | None, Option("--output", "-o", metavar="x.csv", help="Write the answers here.")] = _PREDICT[
        "output"
    ],
    network: Annotated[str | None, Option(help=f"Train {_NETWORKS}.")] = _PREDICT["network"],
    seed: Seed = _PREDICT["seed"],
    device: Device = _PREDICT["device"],
    overwrite: Overwrite = _PREDICT["overwrite"],
    as_json: AsJson = False,
) -> None:
    """Train a network on a set, and classify image files with it."""
    options = _passed(locals())
    perform(lambda: boildown.predict(**options), views.classified, as_json)


@app.command()
def choices(
    kind: Annotated[
        str | None,
        Argument(metavar="[KIND]", help="methods, selectors, forms, protocols, inits, samplers or settings."),
    ] = _CHOICES["kind"],
    method: Annotated[str, Option(help="Whose settings to list.")] = _CHOICES["method"],
    form: Annotated[str, Option(help="Whose settings to list after them.")] = _CHOICES["form"],
    as_json: AsJson = False,
) -> None:
    """List the methods, forms, protocols and settings, with their help."""
    options = _passed(locals())
    perform(lambda: boildown.choices(**options), views.listed, as_json)


@app.command()
def export(
    set: SetArgument,
    out: Annotated[str, Argument(metavar="OUT", help="x.npz, x.parquet or a new folder.")],
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a set in a form that other tools read."""
    perform(lambda: boildown.export(set, out, overwrite=overwrite), views.exported, as_json)


@app.command()
def inspect(
    source: Annotated[str, Argument(metavar="DATA|SET", help="A dataset, or a .safetensors set.")],
    size: Size = None,
    test: Test = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    classes: Classes = None,
    held_out: Annotated[bool, Option("--held-out", help="List the images that are held out for testing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what a dataset or a set holds."""
    options = _passed(locals())
    perform(lambda: boildown.inspect(**options), inspected, as_json)


@app.command()
def merge(
    sets: Annotated[list[str], Argument(metavar="SET SET...", help="Sets with images of one shape.")],
    output: Annotated[str, Option("--output", "-o", metavar="SET", help="The joined set.")],
    ipc: Annotated[int | None, Option(help="End with this many images for each class.", show_default="all")] = None,
    time: Time = None,
    steps: Steps = None,
    network: Annotated[str | None, Option(metavar="hf:FOLDER", help="The model that the sets were made with.")] = None,
    disjoint: Disjoint = _MERGE["disjoint"],
    seed: Seed = _MERGE["seed"],
    device: Device = _MERGE["device"],
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Join sets, matching classes by name. With --ipc, bring them, or one set, to that size."""
    options = _passed(locals())
    perform(
        lambda: {**boildown.inspect(boildown.merge(options.pop("sets"), **options)), "path": output},
        views.saved,
        as_json,
    )


@app.command()
def report(
    set: SetArgument,
    output: Annotated[str, Option("--output", "-o", metavar="x.html", help="The page.")],
    data: Annotated[str | None, Option(metavar="DATA", help="Score the set on this data.")] = _REPORT["data"],
    protocol: Protocol = _REPORT["protocol"],
    network: Networks = _REPORT["network"],
    runs: Runs = _REPORT["runs"],
    full_epochs: FullEpochs = _REPORT["full_epochs"],
    test: Test = _REPORT["test"],
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    classes: Classes = None,
    seed: Seed = _REPORT["seed"],
    device: Device = _REPORT["device"],
    overwrite: Overwrite = _REPORT["overwrite"],
    as_json: AsJson = False,
) -> None:
    """Write one offline HTML page about a set."""
    options = _passed(locals())
    perform(lambda: boildown.report(**options), views.reported, as_json)


@app.command()
def compare(
    data: DataArgument,
    output: Annotated[str, Option("--output", "-o", metavar="FOLDER", help="For the sets, tables and report.")],
    method: Annotated[list[str] | None, Option(help="One or more; by default frepo, or paint.")] = _COMPARE["method"],
    form: Annotated[list[str] | None, Option(help="One or more; pixels by default.")] = _COMPARE["form"],
    seed: Annotated[list[int] | None, Option(help="One or more; 0 by default.")] = _COMPARE["seed"],
    ipc: Annotated[
        list[int] | None, Option(help="One or more budgets, in images for each class; 10 by default.")
    ] = _COMPARE["ipc"],
    bytes: Annotated[
        list[str] | None, Option(metavar="SIZE", help="One or more budgets for the file instead.")
    ] = _COMPARE["bytes"],
    epsilon: Epsilon = _COMPARE["epsilon"],
    delta: Delta = _COMPARE["delta"],
    time: Time = _COMPARE["time"],
    steps: Steps = _COMPARE["steps"],
    preset: Preset = _COMPARE["preset"],
    protocol: Annotated[
        str | None, Option(help=f"{_PROTOCOLS}; or {_FINETUNE}. By default the one that the methods share, or plain.")
    ] = _COMPARE["protocol"],
    network: Annotated[str | None, Option(help=f"Distil for and score on {_NETWORKS}.")] = _COMPARE["network"],
    runs: Runs = _COMPARE["runs"],
    size: Size = _COMPARE["size"],
    test: Test = _COMPARE["test"],
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    classes: Classes = None,
    device: Device = _COMPARE["device"],
    as_json: AsJson = False,
) -> None:
    """Compare methods, forms and sizes: a minute for each set by default."""
    options = _passed(locals())
    if not perform(lambda: boildown.compare(**options), views.compared, as_json, shared=True)["results"]:
        raise typer.Exit(1)


@app.command()
def continual(
    data: DataArgument,
    output: Page = _CONTINUAL["output"],
    stages: Annotated[int, Option(help="Groups in which the classes arrive.")] = _CONTINUAL["stages"],
    ipc: Ipc = _CONTINUAL["ipc"],
    method: MethodName = _CONTINUAL["method"],
    time: Annotated[str | None, Option(help="For each stage: 90, 90s, 5m or 2h.")] = _CONTINUAL["time"],
    steps: Steps = _CONTINUAL["steps"],
    orders: Annotated[int, Option(help="Class orders to average over.")] = _CONTINUAL["orders"],
    preset: Preset = _CONTINUAL["preset"],
    set: Settings = _CONTINUAL["set"],
    protocol: MadeFor = _CONTINUAL["protocol"],
    runs: Runs = _CONTINUAL["runs"],
    epochs: Annotated[int | None, Option(help="Train on each memory for this many passes.")] = _CONTINUAL["epochs"],
    size: Size = _CONTINUAL["size"],
    test: Test = _CONTINUAL["test"],
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    classes: Classes = None,
    seed: Seed = _CONTINUAL["seed"],
    device: Device = _CONTINUAL["device"],
    overwrite: Overwrite = _CONTINUAL["overwrite"],
    as_json: AsJson = False,
) -> None:
    """Learn classes in stages from a small memory, beside random and herding memories."""
    options = _passed(locals())
    perform(lambda: boildown.continual(**options), views.continued, as_json)


@app.command()
def audit(
    set: SetArgument,
    data: DataArgument,
    output: Page = _AUDIT["output"],
    protocol: Protocol = _AUDIT["protocol"],
    network: Annotated[str | None, Option(help=f"Attack {_NETWORKS}.")] = _AUDIT["network"],
    lira: Annotated[int, Option(metavar="RUNS", help="Also repeat the pipeline on halves; try 16.")] = _AUDIT["lira"],
    test: Test = _AUDIT["test"],
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    classes: Classes = None,
    seed: Seed = _AUDIT["seed"],
    device: Device = _AUDIT["device"],
    overwrite: Overwrite = _AUDIT["overwrite"],
    as_json: AsJson = False,
) -> None:
    """Look for what a set gives away about its training images."""
    options = _passed(locals())
    perform(lambda: boildown.audit(**options), views.audited, as_json)


@app.command()
def convert(
    file: Annotated[str, Argument(metavar="FILE", help="res_*.pt, images_*.pt or best.npz.")],
    data: DataArgument,
    output: Annotated[str, Option("--output", "-o", metavar="SET", help="The imported set.")],
    classes: Annotated[
        list[str] | None, Option(metavar="A,B,...", help="The data's classes in the file's order; or repeat it.")
    ] = _CONVERT["classes"],
    zca: Annotated[bool | None, Option(help="Whether an mtt-distillation run whitened.")] = _CONVERT["zca"],
    lr: Annotated[float | None, Option(help="The rate that MTT learned.")] = _CONVERT["lr"],
    experiment: Annotated[int, Option(help="Which repeat of a DatasetCondensation file.")] = _CONVERT["experiment"],
    test: Test = _CONVERT["test"],
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    overwrite: Overwrite = _CONVERT["overwrite"],
    as_json: AsJson = False,
) -> None:
    """Import a set from DatasetCondensation, mtt-distillation or RFAD."""
    options = _passed(locals())
    perform(lambda: {**boildown.inspect(boildown.convert(**options)), "path": output}, views.saved, as_json)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Class names can be in any script.
    app(prog_name="boildown")
