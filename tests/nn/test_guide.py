"""The guide to your own weights, with nothing changed but the settings at its top."""

import re
import socket

import pytest
import torch
from safetensors.torch import save_file

import ladder
from common.paths import ROOT
from ladder.benchmark import perplexity
from tests.test_checkpoint_layouts import modelopt
from tests.test_checkpoints import FOLDER, LAYER

SOURCE = (ROOT / "notebooks/src/guides/own_weights.py").read_text(encoding="utf-8")
SAMPLES_LAYER = "model.layers.15.self_attn.q_proj"


@pytest.fixture
def guide(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))

    def run(**settings):
        source, names = SOURCE, {"settings": settings}
        for name in settings:
            line = f"{name} = settings[{name!r}]"
            source, count = re.subn(rf"(?m)^{name} = .*", line, source, count=1)
            assert count == 1
        exec(source, names)
        kernel = names["reference"](names["tokens"], names["corner"], names["bias"])
        assert (names["y"] - kernel).norm() < 0.005 * kernel.norm()
        assert (names["outputs"]["nvfp4"] - names["exact"]).norm() < 0.2 * names["exact"].norm()
        return names

    return run


@pytest.mark.full
def test_another_model_with_the_samples_names_a_bias_and_batched_inputs(guide, tmp_path):
    tensors = modelopt(SAMPLES_LAYER, ladder.quantize(torch.randn(576, 576)), bias=torch.randn(576))
    save_file(tensors, tmp_path / "model.safetensors")
    names = guide(path=str(tmp_path), inputs=torch.randn(1, 5, 576))
    assert names["original"] is None and names["y"].shape == (5, 576) and not names["found"]


@pytest.mark.full
@pytest.mark.parametrize("library", ["compressed-tensors", "modelopt-awq"])
def test_a_librarys_export(guide, library):
    names = guide(path=FOLDER / library, name=LAYER)
    assert "16×32×128" in repr(names["own_layer"].speed(names["n"], names["k"]))


@pytest.mark.full
def test_a_whole_mixture_of_experts(guide, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 32, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.GraniteMoeConfig(**sizes, num_attention_heads=2, num_local_experts=4)
    (model := transformers.GraniteMoeForCausalLM(config)).save_pretrained(tmp_path / "original")
    wanted = perplexity.of(model.eval(), text := torch.arange(32)[None])
    ladder.nn.replace_linears(model)
    model.save_pretrained(tmp_path / "nvfp4")
    monkeypatch.setattr(perplexity, "passage_for", lambda _: text)
    monkeypatch.setattr(ladder.nn.Experts, "forward", lambda *_: pytest.fail("a kernel ran"))
    names = guide(path=tmp_path / "nvfp4", unquantised=tmp_path / "original", whole_model=True)
    assert names["original"] is not None
    assert [*names["found"].values()] == pytest.approx([wanted] * 3, rel=0.02)
