import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from samples import class_folders, write
from typer.main import get_command

import boildown
from boildown.cli.main import app


def test_the_main_job(command, toy_file, request):
    made = command("distill", toy_file, "--ipc", 2, "--steps", 10, "--json")
    assert (made["path"], made["steps"], made["examples"], made["stored_values"]) == (
        "toy-ipc2.safetensors",
        10,
        6,
        6 * 192,
    )
    assert 0 < 10 * made["seconds_per_step"] < made["seconds"]
    assert made["protocol"] == made["check"]["protocol"] == "plain" and made["check"]["accuracy"] > 0.9
    assert Image.open(made["grid"]).width > 2 * 64
    request.getfixturevalue("hurried")
    found = command("evaluate", made["path"], toy_file, "--runs", 1, "--json")
    scored = [(result["network"], result["protocol"], result["runs"], result["std"]) for result in found["results"]]
    assert scored == [(network, "plain", 1, 0) for network in ("vgg", "cnn", "resnet")]
    assert found["overall"]["mean"] == pytest.approx(np.mean([result["mean"] for result in found["results"]]))
    assert "Random subset" in command("evaluate", made["path"], toy_file, "--runs", 1)
    assert "1,152 values" in command("inspect", made["path"])
    assert "No pixel or label was changed" in command("export", made["path"], "toy-small.npz")
    assert "12 images in 3 classes" in command("merge", made["path"], made["path"], "-o", "both.safetensors")
    assert "a random subset" in command("distill", toy_file, "--ipc", 2, "--steps", 1, "--overwrite")


def test_inspect_shows_names_as_text(command):
    names = ["[bold]x", "a\x1b[2J", "猫"]
    class_folders("data", names)
    write("data/.DS_Store", "")
    found = command("inspect", "data", "--json")
    assert (found["classes"], found["shape"], found["skipped"]) == (names, [3, 8, 8], 1)
    assert found["splits"] == {"train": dict.fromkeys(names, 4), "test": dict.fromkeys(names, 1)}
    shown = command("inspect", "data")
    assert "[bold]x" in shown and "a\\x1b[2J" in shown and "猫" in shown


def test_settings_come_from_a_file_then_the_command_line(command, toy_file):
    write("run.toml", "\ufeffwidth = 4\r\nridge = 1\r\n[pool]\r\npool-size = 2\r\n")
    command("distill", toy_file, "--config", "run.toml", "--set", "ridge=0.5", "--steps", 1, "--no-check")
    settings = command("inspect", "toy-ipc3.safetensors", "--json")["settings"]
    assert (settings["width"], settings["ridge"], settings["pool_size"]) == (4, 0.5, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("distill missing", "no file or folder 'missing'"),
        ("distill one.npz", "only one class"),
        ("distill toy.npz --ipc 0", "at least 1"),
        ("distill toy.npz --ipc 99999999", "past the limit"),
        ("distill toy.npz --method frepoo", "Did you mean 'frepo'"),
        ("distill toy.npz --form x", "Unknown form"),
        ("distill toy.npz --init x", "Unknown init"),
        ("distill toy.npz --sampler x", "Unknown sampler"),
        ("distill toy.npz --preset x", "Unknown preset"),
        ("distill toy.npz --protocol plane", "Did you mean 'plain'"),
        ("distill toy.npz --protocol plain --set whitening=zca", "rules out whitening=zca"),
        ("distill toy.npz --protocol plain --set clamp=no", "rules out clamp=false"),
        ("distill toy.npz --protocol dc --set label_lr=0.1", "hard labels"),
        ("distill toy.npz --protocol plain --method kip --set label_solve=1", "hard labels"),
        ("distill toy.npz --network x", "Unknown network"),
        ("distill toy.npz --network nowhere:x", "Cannot load"),
        ("distill toy.npz --device cuda:99", "not there"),
        ("distill toy.npz --time soon", "such as 90"),
        ("distill toy.npz --time 0", "positive"),
        ("distill toy.npz --time 5 --steps 5", "one of them"),
        ("distill toy.npz --steps -1", "at least 0"),
        ("distill toy.npz --size 2", "outside the limits"),
        ("distill toy.npz --set ridge", "KEY=VALUE"),
        ("distill toy.npz --set ridge=nan", "finite number"),
        ("distill toy.npz --set rigde=1", "Did you mean 'ridge'"),
        ("distill toy.npz --set ipc=1", "--ipc"),
        ("distill toy.npz --config toy.npz", "TOML"),
        ("distill toy.npz -o toy.npz/x.safetensors", "Cannot write"),
        ("distill toy.npz -o x.npz", "ends in .safetensors"),
        ("distill notes.txt", "not a dataset"),
        ("evaluate notes.txt toy.npz", "not a boildown set"),
        ("export missing.safetensors x.npz", "no file"),
    ],
)
def test_bad_input_exits_2_with_one_message(command, toy_file, arguments, message):
    np.savez("one.npz", images=np.zeros((5, 8, 8), np.uint8), labels=np.zeros(5, int))
    write("notes.txt", "hello")
    errors = command(*arguments.split(), code=2)
    assert message in errors.splitlines()[-1] and errors.count("Error:") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["notes.txt", "one.npz", "toy.npz"]


@pytest.mark.parametrize("arguments", [["--help"], ["distill", "--help"], ["inspect", "toy.npz"]])
def test_help_and_inspect_do_not_import_torch(arguments, toy_file):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "boildown", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and "typer" in imported and "torch" not in imported


def test_each_command_has_the_options_and_defaults_of_its_function():
    for name, command in typer.main.get_command(app).commands.items():
        function = inspect.signature(getattr(boildown, name)).parameters
        options = {option.name: option for option in command.params if option.name != "as_json"}
        assert options.keys() == function.keys()
        for key, option in options.items():
            assert option.required or option.default == function[key].default


def test_the_device_check_runs_every_command(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks.device import COMMANDS

    assert {line.split()[0] for line in COMMANDS} == set(get_command(app).commands)


def test_help_does_not_wait_for_torch():
    script = "import sys, boildown.cli.main; sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
