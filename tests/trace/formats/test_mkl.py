import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnntool
from dnntool.trace import read_text

END = "CNR:OFF Dyn:1 FastMM:1 TID:0  NThr:2\n"


def call(text, time="1.50ms"):
    return f"MKL_VERBOSE {text} {time} {END}"


@pytest.mark.parametrize(
    ("text", "problem", "tensors"),
    [
        ("SGEMM(T,N,768,128,3072,0x1,0x2,3072,0x3,3072,0x4,0x5,768)", "128x3072:3072x768", "ab ba"),
        ("DGEMM(N,T,2,3,4,000000A1B2C3D4E5,0x2,2,0x3,3,0x4,0x5,2)", "3x4:4x2", "ba ab"),
        ("SGEMV(T,64,8,0x1,0x2,64,0x3,1,0x4,0x5,1)", "1x64:64x8", "ab ba"),
        ("GEMM_S8U8S32(N,N,F,2,3,4,0x1,0x2,2,0x3,0x4,4,0x5,0x6,0x7,2,0x8)", "3x4:4x2", "ab ab"),
        (
            "SGEMM_BATCH_STRIDED(N,N,2,3,4,0x1,0x2,2,8,0x3,4,12,0x4,0x5,2,6,7)",
            "7x3x4:7x4x2",
            "abc abc",
        ),
    ],
)
def test_a_gemm_is_a_row_major_matmul(text, problem, tensors):
    trace = read_text(call(text))
    found = trace.problem(0)
    assert (found.kind, str(found.shape)) == ("matmul", problem)
    assert f"{found['src'].tag} {found['weights'].tag}" == tensors


@given(st.sampled_from([("ns", 1e-6), ("us", 1e-3), ("ms", 1), ("s", 1e3)]), st.integers(0, 99999))
def test_times_in_any_unit_and_pointers_that_vary(unit, hundredths):
    time = f"{hundredths / 100:.2f}{unit[0]}"
    text = "".join(call(f"FFT(scfi7x13,tLim:1,desc:{hex(n)})", time) for n in (hundredths, 7))
    trace = read_text(text)
    assert trace.signatures["kind"].to_list() == ["fft"]
    assert trace.events["ms"].to_list() == pytest.approx([hundredths / 100 * unit[1]] * 2)


def test_a_real_log_of_mkl_and_onednn(samples):
    text = (samples / "mkl_and_onednn.log").read_text()
    trace = dnntool.load(samples / "mkl_and_onednn.log")
    summary = trace.summary()
    assert summary.exec_calls == text.count(",exec,") and not summary.damaged_lines
    assert summary.total("mkl").calls == text.count("TID:0")
    assert summary.total("mkl_parallel").calls == text.count("TID:1")
    assert trace.sources[0].header.mkl == "2024.0 Update 2"
    first = trace.top().rows.row(0, named=True)
    assert (first["impl"], first["problem"]) == ("mkl:sgemm", "64x256:256x768")
    assert first["gflops"] == pytest.approx(3 * 2 * 64 * 256 * 768 / first["ms"] / 1e6)


def test_a_cut_line_is_damage_and_a_large_log_reads_like_a_small_one():
    whole = call("SGEMM(T,N,8,4,2,0x1,0x2,2,0x3,2,0x4,0x5,8)")
    trace = read_text(whole * 30_000 + whole[:40])
    assert trace.events.height == 30_000 and trace.messages["level"].to_list() == ["damaged"]
