"""A GPU or a target may be given by name, and a mistake in data/rates.toml is named."""

import pytest

import ladder
from common.limits import rates
from common.runtime import targets


@pytest.mark.parametrize(
    ("name", "ours", "target"),
    [
        ("B200", "B200", "sm_100a"),
        ("NVIDIA B200", "B200", "sm_100a"),
        ("NVIDIA H100 80GB HBM3", "H100", "sm_90a"),
        ("h200", "H200", "sm_90a"),
        ("NVIDIA GeForce RTX 5090", "RTX 5090", "sm_120a"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000", "sm_120a"),
        ("NVIDIA GB10", "DGX Spark", "sm_121a"),
        ("sm_103a", "GB300", "sm_103a"),
        ("sm_90", "H100", "sm_90a"),
    ],
)
def test_a_name_serves_wherever_a_gpu_or_a_target_is_taken(name, ours, target):
    assert (rates.named(name).name, targets.named(name).name) == (ours, target)
    step = ladder.best_step((4096, 4096, 4096), gpu=name)
    assert step.runs_on(name) and step.for_shape((64, 64, 64), name)
    assert step.variant(name).targets[0].name == target


def test_another_model_does_not_get_a_namesakes_rates():
    assert targets.named("NVIDIA H100 PCIe") is targets.SM90
    assert rates.named("NVIDIA H100 PCIe") is None
    with pytest.raises(ValueError, match=r"number of SMs of 'NVIDIA H100 PCIe'.*rates\.toml"):
        ladder.best_step((64, 64, 64), "NVIDIA H100 PCIe")
    with pytest.raises(ValueError, match="no target or GPU named 'Voodoo 2'"):
        ladder.best_step((64, 64, 64), "Voodoo 2")


@pytest.fixture
def with_table(tmp_path, monkeypatch):
    ours = rates.FILE.read_text(encoding="utf-8")

    def read(table):
        monkeypatch.setattr(rates, "FILE", tmp_path / "rates.toml")
        rates.FILE.write_text(f"{ours}\n[Mine]\n{table}\n", encoding="utf-8-sig", newline="\r\n")
        return rates.known.__wrapped__()["Mine"]

    return read


def test_a_borrowed_sustained_rate_stays_below_a_lower_peak(with_table):
    mine = with_table('like = "H100"\ntop_dram_tb_s = 2.0')
    assert mine.dram_tb_s == pytest.approx(2.0 * 2.9 / 3.352)


def test_a_plain_number_is_used(with_table):
    assert with_table('like = "H100"\nsm_count = 114').sm_count == 114


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('like = "H100"\nsm_cuont = 114', r"\[Mine\] sm_cuont: there is no such rate"),
        ('like = "H100"\nsm_count = 11.4', r"\[Mine\] sm_count: 11.4 is no whole number"),
        ('like = "H100"\ndram_tb_s = "2"', r"\[Mine\] dram_tb_s: '2' is no number"),
        ('like = "H100"\ndram_tb_s = { measured = 2 }', r"\[Mine\] dram_tb_s: give"),
        ('like = "H100"\ntarget = "sm_9"', r"\[Mine\] target: there is no target"),
        ('like = "Mine"', r"\[Mine\] like is 'Mine'"),
        ('target = "sm_90a"', r"\[Mine\] lacks sm_count"),
        ("sm_count =", "Invalid value"),
    ],
)
def test_a_mistake_names_the_file_the_gpu_and_the_key(with_table, table, message):
    with pytest.raises(ValueError, match=rf"rates\.toml: {message}"):
        with_table(table)
