import dataclasses
import io
import os
import sys

import filelock
import hypothesis
import pytest

import jaxmt
from data_pipeline import synthetic
from data_pipeline.lines import read_lines
from data_pipeline.tokenizer import Tokenizer
from jaxmt.cli import main
from jaxmt.config import load_config

os.environ.setdefault("JAX_PLATFORMS", "cpu")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One for all of pytest-xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(shared_folder):
    os.environ["XDG_CACHE_HOME"] = str(shared_folder / "cache")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """240 training pairs in three languages. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("corpus")
    synthetic.write_corpus(folder, {"valid": 8, "test": 8, "train": 240})
    return folder


@pytest.fixture(scope="session")
def tokenizer(corpus):
    return Tokenizer.train(read_lines(corpus / "train.en") + read_lines(corpus / "train.qab"), 800)


@pytest.fixture(scope="session")
def demo(shared_folder):
    """The work folder of a model that has learned the synthetic languages."""
    plain = {"precision": "float32", "training.length_token": 0, "data.mono_share": 0}
    with filelock.FileLock(shared_folder / "demo.lock"):
        if not (shared_folder / "demo/model").exists():
            jaxmt.train(workdir=shared_folder / "demo", config="demo", steps=300, overrides=plain)
    return shared_folder / "demo"


@pytest.fixture(scope="session")
def full(demo, shared_folder):
    """A bundle for en-qaa and back, whose one translation model takes length tokens and is an LM too."""
    data, folder = demo / "synthetic-data", shared_folder / "full"
    plain = {"precision": "float32", "data.mono_share": 0}
    shared = {"config": load_config("demo", plain | {"mixing.lm_share": 0.15})}
    with filelock.FileLock(shared_folder / "full.lock"):
        if not (folder / "length/model").exists():
            both = jaxmt.train(data, "en-qaa,qaa-en", workdir=folder / "both", steps=350, **shared)
            jaxmt.train(
                data, "en-qaa", workdir=folder / "length", steps=120, role="length", extend=both, **shared
            )
    return folder / "length/model"


@pytest.fixture(scope="session")
def full_translator(full):
    return jaxmt.Translator.load(full, precision="float32")


@pytest.fixture(scope="session")
def translator(demo):
    return jaxmt.Translator.load(demo / "model", precision="float32")


@pytest.fixture(scope="session")
def roomy(translator):
    """`translator`, as if it had been trained on long lines too."""
    routes = {
        direction: dataclasses.replace(route, lengths=dataclasses.replace(route.lengths, longest_source=99))
        for direction, route in translator.bundle.routes.items()
    }
    return jaxmt.Translator(translator.bundle.with_routes(routes), "float32")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process, and returns its status, standard output and standard error."""

    def run(*arguments, stdin=b""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run
