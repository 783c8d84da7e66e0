"""The benchmark's protocol, baselines, records and command line."""

import dataclasses
import json

import pytest
import torch

import ladder
from common.bench import baselines, cublas_releases, protocol, records
from common.bench.records import Record, Result
from common.display import ratios, throughput
from common.display.tables import Table
from common.nvfp4 import cases
from common.nvfp4.cases import exact_case, gaussian_case
from ladder import cli, show
from ladder.arms import step_arm
from ladder.families.hopper import expand

CUBE = (1024, 1024, 1024)


def a_record(created="2026-01-02T03:04:05+00:00"):
    return Record(
        created,
        gpu={"name": "NVIDIA GB300", "target": "sm_103a"},
        versions={"cublas": "13.1.0"},
        protocol={"rounds": 3},
        data={},
        results=[
            Result("step00", "step", CUBE, (9.0, 10.0, 12.0), 2, 12),
            Result(baselines.CUBLASLT, "baseline", CUBE, (5.0, 5.0, 5.0), 2, 12),
        ],
    )


def test_statistics():
    result = a_record().results[0]
    assert (result.median, result.spread) == (10.0, pytest.approx(0.3))
    assert result.teraflops() == pytest.approx(214.7, abs=0.1)
    assert a_record().speedup("step00", baselines.CUBLASLT, CUBE) == 0.5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_opens_whole_even_if_resaved_on_windows(tmp_path, encoding):
    path = a_record().save(tmp_path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert records.load(path) == a_record()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version is 2. Upgrade"),
        ({"format": "other"}, "format"),
        ({"results": [vars(a_record().results[0])]}, "no baseline"),
        ({"results": [vars(a_record().results[1])] * 2}, "one result for each"),
        ({"results": [vars(a_record().results[0]) | {"kind": "Step"}]}, "kind of step00"),
        ({"gpu": {}}, "has no 'name'"),
        ({"results": [{"arm": "step00"}]}, "missing"),
        ({"results": [vars(a_record().results[0]) | {"microseconds": [0]}]}, "positive"),
        *(
            ({"results": [vars(result) | change for result in a_record().results]}, message)
            for change, message in [
                ({"microseconds": [10**400]}, "times"),
                ({"microseconds": [1e-320]}, "times"),
                ({"microseconds": [True]}, "times"),
                ({"shape": [0, 1, 1]}, "shape"),
                ({"shape": [-16, 16, 16]}, "shape"),
                ({"shape": [10**400, 16, 16]}, "shape"),
                ({"arm": ["step00"]}, "not one line of text"),
                ({"arm": "\ud800"}, "not one line of text"),
            ]
        ),
        ({"created": "0001-01-01T00:00:00+14:00"}, "date"),
        ({"created": "9999-12-31T23:59:59-14:00"}, "date"),
        ({"created": "2026-02-30"}, "date"),
        ({"protocol": {"rounds": -1}}, "rounds"),
        ({"data": json.loads("[" * 100 + "]" * 100)}, "nested"),
    ],
)
def test_a_bad_record_is_named_and_skipped(tmp_path, change, message):
    good = a_record().save(tmp_path)
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(good.read_text()) | change))
    with pytest.warns(UserWarning, match=f"bad.json.*{message}"):
        assert records.load_all(tmp_path) == [a_record()]


def test_a_records_text_stays_text(tmp_path):
    record, arm = a_record(), r"a|b <b>*c* $\x$ _d_e_ &lt;"
    record.gpu["name"] = "H100 ($2 #1 $3)\N{NO-BREAK SPACE}"
    record.results[0] = dataclasses.replace(record.results[0], arm=arm)
    record = records.load(record.save(tmp_path))
    for picture in (throughput.measured(record, [arm]), ratios.by_shape(record, arm)):
        picture.save(tmp_path / "plot.png")  # As maths, neither name would parse.
    for table in (throughput.table(record), Table(["arm"], [[arm]])._repr_markdown_()):
        assert r"| a\|b \<b>\*c\* \$\\x\$ \_d_e\_ \&lt; |" in table
    assert r"H100 (\$2 #1 \$3)" in throughput.table(record)


@pytest.mark.parametrize(
    ("version", "target", "expected"),
    [
        ("13.1.1", "sm_103a", ["5% faster", "CUB-9577"]),
        ("13.4.1", "sm_103a", ["5% faster"]),
        ("13.5.1", "sm_103a", ["CUB-10573"]),
        ("13.6.1", "sm_103a", ["CUB-10573"]),
        ("13.6.2", "sm_103a", []),
        ("13.7.0", "sm_103a", ["CUB-10573"]),
        ("13.10.0", "sm_103a", []),
        ("12.9.1", "sm_121a", ["3× faster"]),
        ("13.1.1", "sm_120a", ["13.5 and 13.6"]),
        ("13.1.1", "sm_90a", []),
        ("unknown", "sm_103a", []),
    ],
)
def test_a_dated_or_faulty_cublas_is_named_with_its_remedy(version, target, expected):
    record = a_record()
    record.versions["cublas"], record.gpu["target"] = version, target
    expected = [*expected, "pip install"] if expected else []
    assert all(part in line for part, line in zip(expected, record.caveats, strict=True))
    assert all(part in throughput.table(record) for part in expected)
    assert not cublas_releases.concerns(cublas_releases.GOOD_RELEASE, target)


def test_the_plot_names_a_dated_cublas():
    assert "13.1.0 is dated" in throughput.measured(a_record(), ["step00"]).get_supxlabel()


def test_all_arms_write_the_same_c_for_a_copy_and_another_for_the_next(monkeypatch):
    monkeypatch.setattr(torch, "_scaled_mm", lambda *args, out_dtype, out: out)
    case = gaussian_case(16, 16, 32, tensor_scale=1.0)
    (theirs,), ours = baselines.blackwell_arms(), step_arm(ladder.load(0))
    c = ours.bind(case.a, case.b)()
    assert theirs.bind(case.a, case.b)() is c
    assert theirs.bind(case.a.clone(), case.b.clone())() is not c


def test_data_made_and_checked_in_pieces_is_held_to_the_same_standard(monkeypatch):
    monkeypatch.setattr(cases, "_PIECE_ELEMENTS", 16 * 64)
    case = gaussian_case(40, 50, 64)
    assert case.a.scales.float().max() == 448  # One tensor scale, fitted to the largest piece.
    assert len(case.a.codes.unique(dim=0)) == 40
    c = ladder.reference(case.a, case.b).half()
    assert 0.5 < case.check(c) <= 1
    c[39, 49] += 0.5
    with pytest.raises(ladder.VerificationError, match=r"C\[39, 49\]"):
        case.check(c)


def test_every_arm_goes_first_in_turn():
    orders = [protocol.round_order(["a", "b", "c"], index) for index in range(4)]
    assert ["".join(order) for order in orders] == ["abc", "bca", "cab", "abc"]


def test_operands_rotate_past_twice_the_l2():
    case = exact_case(256, 256, 256)
    size = case.a.nbytes + case.b.nbytes
    assert protocol.operand_sets(case, l2_bytes=10 * size) == 20
    assert protocol.operand_sets(case, l2_bytes=1) == 2


def test_torch_accepts_the_arguments_of_the_blackwell_baseline():
    case = gaussian_case(130, 48, 96, tensor_scale=1.0)
    (arm,) = baselines.blackwell_arms()
    c = arm.bind(case.a.to("meta"), case.b.to("meta"))()
    assert (c.shape, c.dtype) == ((130, 48), torch.float16)


def test_the_blackwell_baseline_refuses_what_it_would_get_wrong():
    (arm,) = baselines.blackwell_arms()
    for case, message in (
        (gaussian_case(16, 16, 32), "tensor_scale"),
        (exact_case(8, 8, 32), "16"),
    ):
        with pytest.raises(ValueError, match=message):
            arm.bind(case.a, case.b)


def test_a_users_record_replaces_the_published_plot(tmp_path, monkeypatch):
    monkeypatch.setenv("LADDER_RESULTS", str(tmp_path))
    step = ladder.load(0)
    assert "Published by Pranjal" in show.throughput(step, live=False).get_supxlabel()
    a_record().save(tmp_path)
    assert "Measured on NVIDIA GB300" in show.throughput(step, live=False).get_supxlabel()


def test_the_shipped_records_open():
    paths = [*records.SHIPPED.glob("*.json"), *records.SHIPPED.glob("protocols/*.json")]
    names = {records.load(path).protocol["name"] for path in paths}
    assert names >= {"standard", "cooled", "cleared", "sustained"}


def test_a_benchmark_saves_a_record_of_verified_arms(step, gpu, tmp_path):
    assert cli.main(["bench", step.name, "--shape", "1k", "--quick", "--out", str(tmp_path)]) == 0
    (record,) = records.load_all(tmp_path)
    assert record.gpu["name"] == gpu.name
    assert record.versions["cublas"][0].isdigit()
    assert len(record.result(step.name, CUBE).microseconds) == protocol.QUICK.rounds
    assert record.arms("baseline")


def test_a_wrong_arm_is_not_timed(step, gpu):
    right = step_arm(step)
    swapped = dataclasses.replace(right, bind=lambda a, b: right.bind(b, a))
    case = gaussian_case(256, 256, 256, device=gpu.device)
    with pytest.raises(ladder.VerificationError, match="not timed"):
        protocol.time_arms([swapped], case, protocol.QUICK, l2_bytes=1)


def test_the_hopper_baselines_apply_the_tensor_scales(step, gpu):
    if gpu.target.family != "Hopper":
        pytest.skip("cuBLASLt is timed with block scales only")
    ones = ladder.quantize(torch.ones(16, 64, device=gpu.device))
    for arm in baselines.hopper_arms(expand)[:2]:
        assert (arm.bind(ones, ones)() == 64).all()
