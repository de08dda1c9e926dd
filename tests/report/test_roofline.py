import pytest

import dnntool
from dnntool import DnntoolError
from dnntool.analysis.roofline import Peaks, roofline
from dnntool.lab.peaks import measure_peaks, measure_peaks_for
from tests.report.lines import MATMUL, REORDER, call, trace_of

# 2 GFLOP on 12 MB in 40 ms; 2 MFLOP on 4.008 MB in 2 ms; 8 MB in 1 ms.
TRACE = trace_of(
    call(MATMUL.format("f32") + "1000x1000:1000x1000", 40),
    call(MATMUL.format("f32") + "1x1000:1000x1000", 2),
    call(REORDER + "1000x1000", 1),
)


def test_each_kernel_is_held_against_its_own_roof():
    result = roofline(TRACE, Peaks(100, 10))
    assert result.rows["bound"].to_list() == ["compute", "memory", "memory"]
    assert result.rows["efficiency"].to_list() == pytest.approx([0.5, 0.2004, 0.8])
    assert result.rows["gain_ms"].to_list() == pytest.approx([20, 1.5992, 0.2])
    assert not result.notes


def test_no_peak_is_assumed():
    assert roofline(TRACE).rows["efficiency"].null_count() == 3
    result = roofline(TRACE, Peaks({"bf16": 100}, 10))
    assert result.rows["efficiency"].to_list() == [None, None, pytest.approx(0.8)]
    assert result.notes == ("No compute peak is known for f32.",)


def test_peaks_that_cannot_be_right_are_pointed_out():
    assert "Above the roof: 1" in roofline(TRACE, Peaks(25, 10)).notes[0]


@pytest.mark.parametrize("peaks", [(0, 1), (1, float("nan")), ({"f33": 1}, 1), (-1, 1)])
def test_bad_peaks_are_refused(peaks):
    with pytest.raises(DnntoolError):
        Peaks(*peaks)


def test_measuring_gives_a_roof_for_the_cpu_only():
    peaks = measure_peaks(1)
    assert "f32" in peaks.by_type
    assert peaks.origin.startswith("measured on this machine with 1 thread")
    with pytest.raises(DnntoolError, match="GPU"):
        measure_peaks_for(trace_of(call(REORDER.replace("cpu", "gpu") + "2x3")))


def test_the_command(cli, samples, tmp_path):
    log, peaks = samples / "cnn_train_f32.log", ["--peak-gflops", "f32=200", "--peak-gbps", "30"]
    result = cli("roofline", log, *peaks, "--json", "-o", tmp_path / "roof.png").json
    assert result["peaks"] == {"gflops": {"f32": 200}, "gbps": 30, "origin": "given"}
    assert len(result["rows"]) == dnntool.load(log).top().groups
    assert (tmp_path / "roof.png").read_bytes().startswith(b"\x89PNG")
    assert "No roof is drawn" in cli("roofline", log).stdout
    assert cli("roofline", log, *peaks[:2]).returncode == 2


def test_an_rnn_moves_as_many_bytes_as_its_tensors_hold():
    torch = pytest.importorskip("torch")
    gru = torch.nn.GRU(input_size=6, hidden_size=5, bidirectional=True, bias=False)
    source = torch.zeros(3, 2, 6)
    output, state = gru(source)
    names = ("src_layer", "src_iter", "wei_layer", "wei_iter", "dst_layer", "dst_iter")
    mds = " ".join(f"{name}:f32::blocked:abc::f0" for name in names)
    aux = "alg:lbr_gru direction:bidirectional_concat"
    trace = trace_of(call(f"cpu,rnn,ref,forward_inference,{mds},,{aux},l1t3mb2sic5slc6dhc5dic5"))
    held = sum(tensor.nbytes for tensor in (source, state, *gru.parameters(), output, state))
    assert roofline(trace).rows["gbps"][0] == pytest.approx(held / 1e6)
