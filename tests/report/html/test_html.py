from html.parser import HTMLParser

import pytest
from matplotlib.figure import Figure

import dnntool
from dnntool import DnntoolError
from dnntool.analysis.roofline import Peaks
from dnntool.report.export import export
from tests.report.lines import MATMUL, REORDER, call, scope, trace_of


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data

    def assert_self_contained(self):
        assert not {"script", "link", "iframe", "img"} & set(self.tags)
        assert all(link.startswith(("#", "data:")) for link in self.links)


def test_the_report_has_every_part(samples):
    trace = dnntool.load(samples / "cnn_int8_ref_fallback_avx2.log")
    page = Page(trace.export("html", peaks=Peaks(123, 45)).text)
    page.assert_self_contained()
    assert page.tags.count("svg") == 4
    finding = trace.doctor()[0]
    rejection = trace.why().decisions[0].rejected[0]
    for part in finding.rule, finding.message, rejection.reason, "benchdnn --conv", "123 GFLOP/s":
        assert part in page.text


def test_the_report_of_a_diff(cli, samples):
    before, after = (samples / f"resnet50_f32_nchw{name}.log" for name in ("", "_avx2"))
    page = Page(cli("export", after, "--baseline", before, "--to", "html").stdout)
    page.assert_self_contained()
    assert page.tags.count("svg") == 1
    assert "jit:avx512_core → jit:avx2" in page.text


def test_text_from_a_log_stays_text():
    attack = "<script>$\\bad{$\x01</script>"
    lines = [call(MATMUL.format("f32").replace("brg:avx2", f"ref:{attack}") + "9x9:9x9", 50, at=1)]
    lines += [call(REORDER.replace("reorder", attack) + attack, 5, at=60), scope("<img>", 0, 99)]
    trace = trace_of(*lines)
    for subject in trace, trace_of(lines[0]).diff(trace):
        page = Page(export(subject, "html").text)
        page.assert_self_contained()
        assert "<script>$\\bad{$\\x01</script>" in page.text


def test_a_log_with_no_call_has_a_report():
    trace = trace_of("onednn_verbose,v1,primitive,error,ocl,out of resources,src/a.cpp:1")
    page = Page(trace.export("html").text)
    assert "out of resources" in page.text
    assert "No timed call" in page.text


def test_plots_show_the_numbers_of_the_trace():
    matmul = MATMUL.format("f32") + "100x100:100x100"
    before = trace_of(*(call(matmul, 2, 10 * n) for n in range(4)), call(REORDER + "2x3", 1, 39))
    after = trace_of(*(call(matmul, 0.5, 10 * n) for n in range(4)), call(REORDER + "2x3", 1, 39))

    def axes():
        return Figure().add_subplot()

    assert [bar.get_width() for bar in before.plot.breakdown(ax=axes()).patches] == [8, 1]
    assert before.plot.histogram(ax=axes()).patches[0].get_data().values.sum() == 5
    assert before.plot.histogram(0, ax=axes()).patches[0].get_data().values.sum() == 4
    opacity = before.plot.timeline(ax=axes()).images[0].get_array()[0, :, 3]
    assert (opacity > 0.9).mean() == pytest.approx(8 / 40, abs=0.01)
    roofline = before.plot.roofline(ax=axes())
    assert roofline.collections[0].get_offsets().tolist() == [pytest.approx([100 / 6, 1])]
    assert not roofline.lines
    assert before.plot.roofline(Peaks(10, 1), ax=axes()).lines
    # The matmul is faster, but a step starts every 10 ms, so the time between calls grows.
    widths = sorted(bar.get_width() for bar in before.plot.diff(after, ax=axes()).patches)
    assert widths == pytest.approx([-1.5, 1.5])
    with pytest.raises(DnntoolError, match="no primitive has the id 7"):
        before.plot.histogram(7, ax=axes())


def test_commands_in_notes_are_set_as_code():
    page = trace_of(call(REORDER + "8x8")).export("html").text
    assert "<code>dnntool run -- CMD</code>" in page
