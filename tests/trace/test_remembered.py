import gc
import weakref

from dnntool.trace import read_text
from dnntool.trace.remembered import once_per_trace

CALL = "onednn_verbose,v1,primitive,exec,cpu,reorder,jit:uni,undef,,,,2x3,0.5\n"


def test_a_result_is_kept_until_the_trace_is_filled_in_again():
    listed = once_per_trace(lambda trace: trace.events["ms"].to_list())
    trace = read_text(CALL)
    assert listed(trace) is listed(trace)
    vars(trace).update(vars(read_text(CALL * 2)))
    assert listed(trace) == [0.5, 0.5]


def test_a_result_does_not_keep_its_trace_alive():
    counted = once_per_trace(lambda trace: trace.events.height)
    trace = read_text(CALL)
    assert counted(trace) == 1
    alive = weakref.ref(trace)
    del trace
    gc.collect()
    assert alive() is None
