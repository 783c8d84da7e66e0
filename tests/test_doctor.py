"""What a machine is told about itself."""

import dataclasses
import json
import sys

import pytest

from common.runtime import diagnosis, toolchain
from common.runtime.diagnosis import Machine
from common.runtime.gpu import Gpu
from ladder import cli
from ladder.commands import doctor

WORKING = Machine("Linux", "2.13.0", "13.0", True, True, True, (13, 0), 0, "NVIDIA B200", (10, 0))
UNSEEN = {"gpu_name": None, "capability": None, "torch_sees_gpu": False}
CPU_TORCH = {"torch_version": "2.13.0+cpu", "torch_cuda": None, "torch_sees_gpu": False}


@pytest.mark.parametrize("capability", [(9, 0), (10, 0), (10, 3), (12, 0), (12, 1)])
def test_a_working_machine_has_no_obstacle(capability):
    assert diagnosis.gpu_obstacle(dataclasses.replace(WORKING, capability=capability)) is None


@pytest.mark.parametrize(
    ("changes", "cause", "remedy"),
    [
        (UNSEEN | {"driver_cuda": None}, "no driver", "version 580"),
        (UNSEEN | {"driver_error": 803}, "does not start (CUDA error 803)", "Reboot"),
        (UNSEEN | {"driver_error": 100, "visible_devices": ""}, "VISIBLE_DEVICES is ''", "Unset"),
        ({"driver_cuda": (12, 8), "torch_sees_gpu": False}, "CUDA 12.8", "version 580"),
        (CPU_TORCH, "without CUDA, so it cannot use your NVIDIA B200", "whl/cu130"),
        ({"has_bindings": False}, "cuda-python", "pip install"),
        # No download would let these run a step, so none is suggested.
        (CPU_TORCH | {"gpu_name": "RTX 4090", "capability": (8, 9)}, "written for RTX 4090", ""),
        (UNSEEN | {"system": "Darwin"}, "macOS has no CUDA", ""),
        (UNSEEN | {"driver_cuda": None, "card_on_bus": False}, "no NVIDIA GPU", ""),
    ],
)
def test_each_obstacle_is_named_with_its_remedy(changes, cause, remedy, monkeypatch, capsys):
    machine = dataclasses.replace(WORKING, **changes)
    obstacle = diagnosis.gpu_obstacle(machine)
    assert cause in obstacle.cause
    assert remedy in obstacle.remedy
    assert bool(remedy) == bool(obstacle.remedy)

    monkeypatch.setattr(diagnosis, "inspect_machine", lambda: machine)
    assert cli.main(["report"]) == cli.CANNOT_RUN
    message = capsys.readouterr().err
    assert all(part in message for part in (cause, remedy, "still runs in the emulator"))


def test_a_gpu_with_no_ladder_is_told_that_it_runs_the_layer(monkeypatch):
    machine = dataclasses.replace(WORKING, gpu_name="RTX 4090", capability=(8, 9))
    monkeypatch.setattr(diagnosis, "inspect_machine", lambda: machine)
    monkeypatch.setattr(doctor.runtime, "current_gpu", lambda: Gpu(0, "RTX 4090", (8, 9), 128, 9))
    findings = [doctor._gpu(), doctor._layer()]
    assert findings[1].found == "ladder.linear runs the portable kernel, built for sm_89"
    assert [doctor.abilities(findings)[each] for each in ("gpu", "layer")] == [False, True]

    machine = dataclasses.replace(machine, **CPU_TORCH)  # Now a download would help.
    assert "whl/cu130" in doctor._gpu().remedy


def test_a_mac_is_not_told_to_install_what_does_not_exist(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(toolchain.BuildError, match="for macOS, so use Linux") as refusal:
        toolchain.require("a-tool-that-is-absent")
    assert "pip install" not in str(refusal.value)


def test_a_card_is_found_on_the_bus_without_a_driver(tmp_path):
    def plug(slot, vendor, kind):
        (tmp_path / slot).mkdir()
        (tmp_path / slot / "vendor").write_text(f"{vendor}\n")
        (tmp_path / slot / "class").write_text(f"{kind}\n")

    plug("another maker's GPU", "0x1002", "0x030000")
    plug("a bridge", "0x10de", "0x060400")
    assert not diagnosis._card_on_bus(tmp_path)
    plug("an H100", "0x10de", "0x030200")
    assert diagnosis._card_on_bus(tmp_path)


def test_the_driver_and_torch_agree(step, gpu):
    machine = diagnosis.inspect_machine()
    assert (machine.gpu_name, machine.capability) == (gpu.name, gpu.capability)


def test_the_doctor_names_what_is_broken_and_goes_on(monkeypatch, capsys, tmp_path):
    pytest.importorskip("jupyterlab")
    pytest.importorskip("cutlass")
    monkeypatch.setenv("LADDER_RESULTS", str(tmp_path))
    assert cli.main(["doctor"]) == 0
    assert "yes  compile your own roles" in capsys.readouterr().out

    (tmp_path / "torn.json").write_text("{")
    monkeypatch.setitem(sys.modules, "ladder.show", None)
    assert cli.main(["doctor", "--json"]) == cli.CANNOT_RUN
    told = json.loads(capsys.readouterr().out)
    findings = {finding["subject"]: finding for finding in told["results"]}
    assert findings["Jupyter"]["state"] == "broken"
    assert "torn.json" in findings["Records"]["remedy"]
    assert (told["can"]["emulate"], told["can"]["notebooks"]) == (True, False)


def test_another_version_of_the_compiler_is_not_called_absent(monkeypatch):
    pytest.importorskip("cutlass")
    installed = toolchain.PINNED["nvidia-cutlass-dsl"]
    monkeypatch.setitem(toolchain.PINNED, "nvidia-cutlass-dsl", "9.9.9")
    finding = doctor._compiler()
    assert finding.found == f"nvidia-cutlass-dsl is at {installed}, and we need 9.9.9"
    assert "dsl[cu13]==9.9.9" in finding.remedy


@pytest.mark.parametrize(("version", "state"), [("13.1.1", "limited"), ("13.8.2", "ok")])
def test_the_doctor_judges_the_rival(monkeypatch, version, state):
    monkeypatch.setattr(doctor.runtime, "current_gpu", lambda: Gpu(0, "GB300", (10, 3), 152, 1))
    monkeypatch.setattr(doctor.baselines, "cublas_version", lambda: version)
    finding = doctor._cublas()
    assert (finding.state, version in finding.found) == (state, True)
    assert ("pip install --no-deps nvidia-cublas" in finding.remedy) == (state == "limited")
