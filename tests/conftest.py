import json
import os

import numpy as np
import pytest
from hypothesis import settings
from samples import patterns
from typer.testing import CliRunner

import boildown
from boildown.cli.main import app
from boildown.evaluation import scoring

os.environ["HF_HUB_OFFLINE"] = "1"  # Tests make their own models.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BOILDOWN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def toy():
    return boildown.read(patterns([40, 40, 40]))


@pytest.fixture(scope="session")
def small(toy):
    return boildown.distill(toy, ipc=2, steps=10, check=False)


@pytest.fixture(scope="session")
def whitened(toy):
    """A set with learned labels, and pixels that are not confined to 8 bits."""
    return boildown.distill(toy, ipc=2, steps=10, protocol="quick", check=False)


@pytest.fixture
def hurried(monkeypatch):
    """Cut every scored training to 30 updates, for tests of what surrounds the scores."""
    train = scoring.train_model
    monkeypatch.setattr(scoring, "train_model", lambda protocol, *rest: train(protocol.shortened(30, rest[1]), *rest))
    monkeypatch.setattr(scoring, "_CACHE_VERSION", "hurried")


@pytest.fixture
def toy_file():
    images, labels = patterns([40, 40, 40])
    np.savez("toy.npz", images=images, labels=labels)
    return "toy.npz"


@pytest.fixture
def command():
    def run(*arguments, code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        if code:
            return result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run
