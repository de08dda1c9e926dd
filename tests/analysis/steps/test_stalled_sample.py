import pytest

import dnntool
from dnntool.trace.formats.own_writer import operator_line, span_line, step_line


@pytest.mark.parametrize(("second_sample_ms", "framework"), [(100, 0.9), (20, 0.6)])
def test_a_sample_that_stalled_does_not_stand_for_other_steps(
    tmp_path, second_sample_ms, framework
):
    lines = []
    for step in range(12):
        start = 1000.0 + step
        end = start + (second_sample_ms if step == 5 else 10) / 1e3
        lines.append(step_line("model", "1/1", "Net", start, end, 0.01, 0))
        if step in (2, 5):
            lines += [
                span_line("sampling", "1/1", "", start - 0.001, start - 0.001),
                span_line("sample", "1/1", "operators:1 own_ms:0", start - 0.001, end + 0.001),
                operator_line("1/1", "forward", "aten::add", "", "", start + 5e-4, start + 95e-4),
            ]
    (tmp_path / "a.log").write_text("".join(lines))
    main = dnntool.load(tmp_path / "a.log").summary().steps.main
    assert main.by_library["framework"] == pytest.approx(framework, abs=0.01)
