from dnntool.analysis.steps.attribution import modules_of
from dnntool.analysis.steps.modules import module_tree
from dnntool.trace import read_text
from dnntool.trace.formats.own_writer import span_line
from tests.trace.support import exec_line


def traced(scopes, calls):
    """Times are in seconds; each call takes a millisecond."""
    spans = [span_line("scope", thread, name, *times) for thread, name, *times in scopes]
    return read_text("".join([*(exec_line("1", start=1e3 * at) for at in calls), *spans]))


def test_the_innermost_scope_of_the_only_busy_thread_names_a_call():
    scopes = [("a", "x.y", 2, 3), ("a", "x", 1, 6), ("b", "größe, onednn_verbose", 5, 8)]
    trace = traced(scopes, [0.5, 1.5, 2.5, 4, 5.5, 7, 9])
    assert modules_of(trace, trace.execs).to_list() == [
        *("(none)", "x", "x.y", "x", "(ambiguous)", "größe, onednn_verbose", "(none)")
    ]


def test_the_tree_puts_layers_under_their_model_and_shows_those_that_bypass_onednn():
    scopes = [("a", "blocks.0", 2, 3), ("a", "head", 4, 5), ("a", "Net", 1, 6)]
    rows = module_tree(traced(scopes, [2.1, 2.2, 5.5]))
    assert rows["module", "depth", "wall_ms", "ms", "self_ms"].rows() == [
        ("Net", 0, 5000, 3, 1),
        ("blocks", 1, None, 2, 0),
        ("blocks.0", 2, 1000, 2, 2),
        ("head", 1, 1000, 0, 0),
    ]
