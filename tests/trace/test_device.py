import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracelens_graph import TraceError
from tracelens_graph.trace.device import detect_device
from tracelens_graph.trace.device_option import load_device


def gpu(name, version, units, gib, **more):
    major, minor = map(int, version.split("."))
    sizes = {"computeMajor": major, "computeMinor": minor, "numSms": units, "totalGlobalMem": int(gib * 2**30)}
    return {"id": 0, "name": name, **sizes, **more}


def detect(*entries, device_id=0, **keys):
    return detect_device({"deviceProperties": list(entries), **keys}, device_id)


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        (gpu("NVIDIA H200", "9.0", 132, 139.8), "H200"),
        (gpu("NVIDIA H100 80GB HBM3", "9.0", 132, 79.2), "H100 SXM"),
        (gpu("NVIDIA H100 PCIe", "9.0", 114, 79.2), "H100 PCIe"),
        (gpu("NVIDIA H100 NVL", "9.0", 132, 93.1), "H100 NVL"),
        (gpu("NVIDIA H20", "9.0", 78, 95), "H20 96GB"),
        (gpu("NVIDIA H20-3e", "9.0", 78, 139.8), "H20 141GB"),
        (gpu("NVIDIA GH200 480GB", "9.0", 132, 95), "GH200 96GB"),
        (gpu("NVIDIA GB200", "10.0", 152, 184), "GB200"),
        (gpu("NVIDIA B200", "10.0", 148, 178.4), "B200"),
        (gpu("NVIDIA B300 SXM6 AC", "10.3", 148, 267.7), "B300"),
        (gpu("NVIDIA A10", "8.6", 72, 22), "A10"),
        (gpu("NVIDIA A100-PCIE-40GB", "8.0", 108, 39.4), "A100 40GB"),
        (gpu("NVIDIA A100 80GB PCIe", "8.0", 108, 79.2), "A100 80GB PCIe"),
        (gpu("NVIDIA A100-SXM4-80GB", "8.0", 108, 79.2), "A100 80GB SXM"),
        (gpu("NVIDIA L4", "8.9", 58, 22), "L4"),
        (gpu("NVIDIA L40S", "8.9", 142, 44.4), "L40S"),
        (gpu("Tesla T4", "7.5", 40, 14.6), "T4"),
        (gpu("Tesla V100-DGXS-32GB", "7.0", 80, 31.7), "V100 SXM2"),
        (gpu("Tesla V100-PCIE-16GB", "7.0", 80, 15.8), "V100 PCIe"),
        (gpu("NVIDIA GeForce RTX 3090", "8.6", 82, 23.5), "RTX 3090"),
        (gpu("AMD Instinct MI300X VF", "9.4", 304, 191.5), "MI300X"),
        (gpu("AMD Instinct MI350X", "9.5", 256, 288), "MI350X"),
        (gpu("NVIDIA GB300", "10.3", 152, 276.6), "GB300"),
        (gpu("NVIDIA GB10", "12.1", 48, 119.7), "GB10"),
        (gpu("NVIDIA H200 NVL", "9.0", 132, 139.8), "H200 NVL"),
        (gpu("NVIDIA H800", "9.0", 132, 79.1), "H800 SXM"),
        (gpu("NVIDIA H800 PCIe", "9.0", 114, 79.1), "H800 PCIe"),
        (gpu("NVIDIA A800-SXM4-80GB", "8.0", 108, 79.2), "A800 80GB SXM"),
        (gpu("NVIDIA A800 80GB PCIe", "8.0", 108, 79.2), "A800 80GB PCIe"),
        (gpu("NVIDIA A800 40GB Active", "8.0", 108, 39.4), "A800 40GB"),
        (gpu("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0", 188, 95), "RTX PRO 6000 Server"),
        (gpu("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "12.0", 188, 95), "RTX PRO 6000 Workstation"),
        (gpu("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "12.0", 188, 95), "RTX PRO 6000 Max-Q"),
        (gpu("NVIDIA L20", "8.9", 92, 44.4), "L20"),
        (gpu("NVIDIA A10G", "8.6", 80, 22), "A10G"),
        (gpu("NVIDIA GeForce RTX 2080 Ti", "7.5", 68, 10.75), "RTX 2080 Ti"),
        (gpu("AMD Instinct MI308X", "9.4", 80, 192), "MI308X"),
        ({"name": "NVIDIA A100-SXM4-40GB"}, "A100 40GB"),
    ],
)
def test_a_name_is_matched_by_whole_words(entry, name):
    found = detect(entry)
    assert (found.device.name, found.assumption) == (name, "")


@pytest.mark.parametrize(
    ("entry", "name", "doubt"),
    [
        (gpu("", "9.4", 304, 192), "MI300X", ""),
        (gpu("AMD Radeon Graphics", "9.4", 304, 256), "MI325X", ""),
        (gpu("AMD Radeon Graphics", "9.4", 80, 192), "MI308X", ""),
        (gpu("AMD Instinct MI300X", "9.4", 80, 192), "MI308X", "80 compute units"),
        (gpu("", "9.4", 228, 128), "MI300A", ""),
        (gpu("AMD Instinct MI250X/MI250", "9.0", 110, 64), "MI250X", ""),
        (gpu("", "9.0", 104, 64, warpSize=64), "MI210", "MI250"),
        (gpu("", "9.5", 256, 288), "MI355X", "MI350X"),
        (gpu("", "9.0", 132, 79.2), "H100 SXM", ""),
        (gpu("", "9.0", 132, 139.8), "H200", "H200 NVL"),
        (gpu("", "8.0", 108, 79.2), "A100 80GB SXM", "A100 80GB PCIe"),
        (gpu("NVIDIA H100-40C", "9.0", 132, 40), "H100 SXM", "memory differs"),
    ],
)
def test_a_gpu_that_is_told_by_its_numbers_is_an_assumption(entry, name, doubt):
    found = detect(entry)
    assert found.device.name == name
    assert doubt in found.assumption
    assert "--device" in found.assumption


@pytest.mark.parametrize(
    ("entry", "bandwidth", "bf16"),
    [
        (gpu("NVIDIA A100-SXM4-80GB MIG 3g.40gb", "8.0", 42, 39.3), 2039 / 2, 312 * 42 / 108),
        (gpu("NVIDIA H100 80GB HBM3 MIG 1g.10gb", "9.0", 16, 9.75), 3350 / 8, 989.4 * 16 / 132),
        (gpu("AMD Instinct MI300X", "9.4", 38, 48), 5300 / 4, 1307.4 / 8),
        (gpu("AMD Instinct MI300X", "9.4", 152, 192), 5300, 1307.4 / 2),
    ],
)
def test_a_slice_gets_its_share_of_the_peaks(entry, bandwidth, bf16):
    found = detect(entry)
    assert (found.device.bandwidth_gb_per_s, found.device.peak_tflops["bf16"]) == pytest.approx((bandwidth, bf16))
    assert "slice" in found.assumption


@pytest.mark.parametrize(
    "entry",
    [
        gpu("NVIDIA H800 NVL", "9.0", 132, 93.1),
        gpu("NVIDIA RTX PRO 6000D Blackwell Workstation Edition", "12.0", 156, 83),
        gpu("NVIDIA GeForce RTX 2080", "7.5", 46, 7.8),
        gpu("NVIDIA L2", "8.9", 46, 22),
        gpu("NVIDIA GeForce RTX 4090 Laptop GPU", "8.9", 76, 16),
        gpu("NVIDIA GeForce RTX 4090D", "8.9", 114, 24),
        gpu("AMD Instinct MI300X", "9.4", 100, 192),
        gpu("", "9.4", 38, 24),
        gpu("", "9.0", 104, 64, warpSize=32),
        {"name": "NVIDIA A100"},
        {},
    ],
)
def test_another_product_gets_no_peaks_and_advice(entry):
    found = detect(entry)
    assert found.device is None
    assert "--device" in found.problem


def test_the_events_device_picks_the_entry():
    h200, l4 = gpu("NVIDIA H200", "9.0", 132, 139.8), gpu("NVIDIA L4", "8.9", 58, 22, id=1)
    assert detect(h200, l4, device_id=1).device.name == "L4"
    assert detect(h200, device_id=9).device.name == "H200"
    assert "several kinds" in detect(h200, l4, device_id=9).problem


_JSON = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=5), st.lists, max_leaves=3)


@given(st.dictionaries(st.sampled_from(list(gpu("", "9.0", 1, 1))), _JSON | st.just("H200")) | _JSON)
def test_any_metadata_gives_a_device_or_a_problem(entry):
    for found in (detect(entry), detect_device({"deviceProperties": entry}, 0)):
        assert (found.device is None) == bool(found.problem)


def test_a_name_or_a_file_gives_the_peaks(tmp_path):
    assert load_device("mi300x").bandwidth_gb_per_s == 5300
    path = tmp_path / "mine.toml"
    path.write_text(
        "version = 1\nBandwidth-GB-per-s = 3000\n[peak_tflops]\nBFloat16 = 900\n[attainable]\nbandwidth = 0.9"
    )
    mine = load_device(str(path))
    assert (mine.name, mine.bandwidth_gb_per_s, mine.peak_tflops) == ("mine", 3000, {"bf16": 900})
    assert mine.attainable == {"bandwidth": 0.9}


def test_a_file_can_change_a_device_of_the_table(tmp_path):
    path = tmp_path / "capped.json"
    path.write_text('{"base": "H200", "peak_tflops": {"bf16": 835}}')
    capped = load_device(path)
    assert (capped.bandwidth_gb_per_s, capped.peak_tflops["bf16"], capped.peak_tflops["fp8"]) == (4800, 835, 1979)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("peak_tflops = {bf16 = 1}", "missing required field `bandwidth_gb_per_s`"),
        ("base = 'H200'\nbandwith = 1", "unknown field `bandwith`; the keys are name, bandwidth_gb_per_s"),
        ("base = 'H201'", "unknown device"),
        ("base = 'H200'\nversion = 2", "'version'"),
        ("base = 'H200'\nbandwidth_gb_per_s = 4.8e12", "<= 1000000.0 - at `bandwidth_gb_per_s`"),
        ("base = 'H200'\npeak_tflops = 900", "got `int` - at `peak_tflops`"),
        ("base = 'H200'\npeak_tflops = {bf17 = 1}", "peak_tflops.bf17: "),
        ("base = 'H200'\npeak_tflops = {bf16 = 'fast'}", "peak_tflops.bf16: Expected `float`, got `str`"),
        ("base = 'H200'\npeak_tflops = {bf16 = nan}", "peak_tflops.bf16: Expected `float` >="),
        ("base = 'H200'\nattainable = {bf16 = 80}", "attainable.bf16: Expected `float` <= 1.0"),
    ],
)
def test_a_bad_file_is_named_with_its_key(tmp_path, text, cause):
    path = tmp_path / "gpu.toml"
    path.write_text(text)
    with pytest.raises(TraceError, match=r"gpu\.toml") as raised:
        load_device(path)
    assert cause in str(raised.value)


def test_an_unknown_name_lists_the_table_and_a_missing_file_is_named():
    with pytest.raises(TraceError, match=r"H201.*MI300X"):
        load_device("H201")
    with pytest.raises(TraceError, match=r"absent\.toml: No such file"):
        load_device("absent.toml")
