import os
import re
import subprocess
import sys
import types
from pathlib import Path

import jax
import pytest

import jaxmt
from data_pipeline.lines import read_lines
from jaxmt.backend import allocator, programs
from jaxmt.backend.devices import get_lowering_platform
from jaxmt.backend.kernels import AcceleratorKernels, CpuKernels, GpuKernels
from jaxmt.backend.selection import Backend, select_backend
from tests.compilation import disable_llvm_optimization


@pytest.mark.parametrize(
    ("kind", "capability", "dtype", "cudnn", "platform"),
    [
        ("Tesla P100-SXM2-16GB", "6.0", "float32", False, "cuda"),
        ("Tesla V100-SXM2-16GB", "7.0", "float32", False, "cuda"),
        ("Tesla T4", "7.5", "float32", False, "cuda"),
        ("Quadro RTX 8000", "7.5", "float32", False, "cuda"),
        ("NVIDIA GeForce RTX 2080 Ti", "7.5", "float32", False, "cuda"),
        ("A100-SXM4-40GB", "8.0", "bfloat16", True, "cuda"),
        ("NVIDIA H100 80GB HBM3", "9.0", "bfloat16", True, "cuda"),
        ("NVIDIA B200", "10.0", "bfloat16", True, "cuda"),
        ("AMD Instinct MI250X", "gfx90a", "bfloat16", False, "rocm"),
        ("AMD Instinct MI300X", "gfx942", "bfloat16", False, "rocm"),
        ("AMD Radeon RX 6800 XT", "gfx1030", "float32", False, "rocm"),
        ("TPU v5 lite", None, "bfloat16", False, "tpu"),
    ],
)
def test_kernels_follow_the_compute_capability(kind, capability, dtype, cudnn, platform):
    device = types.SimpleNamespace(
        platform="gpu" if capability else "tpu", device_kind=kind, compute_capability=capability
    )
    kernels_class = GpuKernels if capability else AcceleratorKernels
    assert Backend.for_devices([device]).get_training_kernels(True) == kernels_class(dtype, cudnn)
    assert get_lowering_platform(device) == platform


@pytest.mark.parametrize(("precision", "fused_attention"), [("float32", True), ("bfloat16", False)])
def test_cudnn_needs_bfloat16_and_the_setting(precision, fused_attention):
    device = types.SimpleNamespace(platform="gpu", compute_capability="9.0")
    assert not Backend.for_devices([device], precision).get_training_kernels(fused_attention).cudnn


def test_the_cpu_is_used_when_selected_though_the_default_backend_is_a_gpu(demo, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jax._src.export._export.default_export_platform", lambda: "cuda")
    monkeypatch.setattr(programs, "_exported_programs", {})
    monkeypatch.setattr(programs, "get_cache_directory", lambda: None)
    assert select_backend("cpu", "float32").kernels == CpuKernels("float32")
    assert jaxmt.Translator.load(demo / "model", "float32", "cpu").translate(
        ["the dog sees the cat ."], "en-qaa"
    )
    assert {program.platforms for program in programs._exported_programs.values()} == {("cpu",)}


def test_only_the_backend_package_tests_the_platform():
    paths = [path for path in Path(jaxmt.__file__).parent.rglob("*.py") if path.parent.name != "backend"]
    pattern = re.compile(r"default_backend|\.platform\b|device_kind")
    assert [path.name for path in paths if pattern.search(path.read_text())] == []


@pytest.mark.parametrize("search", ["beam", "noisy-channel", "mbr"])
def test_the_accelerator_translates_as_the_cpu_does(demo, full, full_translator, search):
    lines = read_lines(demo / "synthetic-data/test.en")[:6]
    simulated = jaxmt.Translator.load(full, "float32", "simulated")
    expected = [t.candidates[0] for t in full_translator.translate_detailed(lines, "en-qaa", search=search)]
    with disable_llvm_optimization():
        actual = [t.candidates[0] for t in simulated.translate_detailed(lines, "en-qaa", search=search)]
    assert [candidate.text for candidate in actual] == [candidate.text for candidate in expected]
    assert [c.log_prob for c in actual] == pytest.approx([c.log_prob for c in expected], abs=1e-3)


@pytest.fixture
def mallopt_calls(monkeypatch):
    calls = []
    library = types.SimpleNamespace(mallopt=lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(allocator, "ctypes", types.SimpleNamespace(CDLL=lambda _: library))
    monkeypatch.setattr(allocator.platform, "libc_ver", lambda: ("glibc", "2.36"))
    return calls


@pytest.mark.parametrize(
    ("device", "platforms", "has_plugin", "expected"),
    [
        ("cpu", "", True, True),
        ("gpu", "", False, False),
        ("tpu", "", False, False),
        ("auto", "", False, True),
        ("auto", "", True, False),
        ("auto", "cpu", True, True),
        ("auto", "cuda,cpu", False, False),
    ],
)
def test_the_allocator_is_tuned_only_for_a_cpu(
    mallopt_calls, monkeypatch, device, platforms, has_plugin, expected
):
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setattr(allocator.importlib.util, "find_spec", lambda _: has_plugin)
    monkeypatch.setattr(allocator.importlib.metadata, "entry_points", lambda **_: [])
    allocator.tune_allocator(device)
    assert bool(mallopt_calls) == expected


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_command_tunes_the_allocator_for_its_device(mallopt_calls, cli, tmp_path, device):
    cli("translate", "--model", tmp_path, "--device", device)
    assert bool(mallopt_calls) == (device == "cpu")


def test_training_from_python_tunes_the_allocator(mallopt_calls, tmp_path):
    with pytest.raises(jaxmt.UserError, match="missing"):  # raised after tuning, and before any compilation
        jaxmt.train(tmp_path / "missing", "en-qaa", workdir=tmp_path / "work")
    assert mallopt_calls


def test_importing_changes_neither_the_allocator_nor_the_config_of_jax():
    program = """
import ctypes, jax
lookups = []
lookup = ctypes.CDLL.__getitem__
ctypes.CDLL.__getitem__ = lambda library, name: lookups.append(name) or lookup(library, name)
import jaxmt
jaxmt.Translator, jaxmt.run
print("mallopt" in lookups, jax.config.jax_compilation_cache_dir)
"""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=120)
        == b"False None\n"
    )
