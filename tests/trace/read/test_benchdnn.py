import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dnntool.analysis.problems import logged_problems
from dnntool.checks import check
from dnntool.errors import DnntoolError
from dnntool.trace.read.benchdnn import read_benchdnn
from dnntool.trace.read.benchdnn.words import is_batch_file
from tests.report.export.test_benchdnn import confirmed


def problems(*commands, files=()):
    found = logged_problems(read_benchdnn(commands, files))
    assert found.skipped == ()
    return [each.problem for each in sorted(found.runnable, key=lambda each: each.sig)]


@pytest.mark.parametrize(
    ("command", "shape"),
    [
        ("ic3ih224oc64oh112kh7sh2", "mb2_ic3oc64_ih224oh112kh7sh2dh0ph2_iw224ow112kw7sw2dw0pw2"),
        ('--mb=8 g2mb1ic4iw9oc6kw3dw1n"a:1*2"', "g2mb8_ic4oc6_iw9ow5kw3sw1dw1pw0"),
        ("--deconv ic1oc2iw5kw3sw2pw1", "mb2_ic1oc2_iw5ow9kw3sw2dw0pw1"),
        ("--deconv ic1oc2iw5ow9kw3sw2", "mb2_ic1oc2_iw5ow9kw3sw2dw0pw1"),
        ("--pool ic1iw9ow3kw2sw3", "mb2ic1_iw9ow3kw2sw3dw0pw0"),  # -1 / 2 is 0 in C
        ("--resampling ic3id2od4", "mb2ic3_id2od4_ih2oh4_iw2ow4"),
        ("--ip ic8ih3oc5_nname", "mb2ic8ih3iw3oc5"),
        ("--lrn ic8iw3", "mb2ic8iw3ls5beta0.75"),
        ("--gnorm g2ic8", "g2mb2ic8"),
        ("--rnn --t=7 sic16", "l1t7mb2sic16slc16dhc16dic16"),
        ("--binary 4x5x6:4", "4x5x6:4x1x1"),
        ('./build/benchdnn -v5 --mode=P --matmul 2x3:3x4_n"x"', "2x3:3x4"),
    ],
)
def test_short_descriptors_get_benchdnns_defaults(command, shape):
    assert [str(problem.shape) for problem in problems(command)] == [shape]


def test_tags_policies_and_the_bias_depend_on_the_problem():
    attrs = "--attr-scales=wei:per_oc+src:common:2 --attr-post-ops=add:s8:per_tensor:axb"
    plain, grouped = problems(f"--stag=aBx8b --wtag=xba {attrs} ic4oc4iw5kw1 g2ic4oc4ih5kh1")
    assert (plain["src"].tag, plain["weights"].tag, plain["post_op0"].tag) == (
        "aBc8b",
        "cba",
        "acb",
    )
    assert (grouped["src"].tag, grouped["weights"].tag) == ("aBcd8b", "cdeba")
    assert [p["scales_weights"].dims for p in (plain, grouped)] == [(4, 1, 1), (2, 2, 1, 1, 1)]
    assert plain["bias"].dtype == "f32"
    [product] = problems("--matmul --attr-scales=wei:per_oc 2x3x4:2x4x5")
    assert product["scales_weights"].dims == (1, 1, 5)


def test_a_batch_file(tmp_path):
    folder = tmp_path / "matmul"
    folder.mkdir()
    (folder / "shapes").write_text('# models\n1x2:2x3_n"a*3"  # 9x9:9x9\n4x5:5x6\n')
    (folder / "test_all").write_text(
        "--dt=f32, \\\n     bf16\n--attr-post-ops=,\\\n  relu --batch=shapes\n"
        "--reset --match=a\\* --batch=shapes\n--eltwise --alg=abs 7\n"
    )
    assert is_batch_file(folder / "test_all")
    *products, last = problems(files=[folder / "test_all"])
    assert [(p["src"].dims, p["src"].dtype, len(p.attrs.post_ops)) for p in products] == [
        (dims, dtype, ops)
        for dims in ((1, 2), (4, 5))
        for dtype in ("f32", "bf16")
        for ops in (0, 1)
    ]
    assert (last.alg, last["src"].dtype) == ("eltwise_abs", "f32")
    trace = read_benchdnn(files=[folder / "test_all"])
    assert [each.calls for each in logged_problems(trace).runnable] == [6, 3, 3, 3, 1, 1, 1, 1, 1]
    assert trace.where(trace.events["source"][0], trace.events["line"][0]).endswith("shapes:2")


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("--matmul --encoding=csr+0.9:: 2x3:3x4", "--encoding is not supported"),
        ("--matmul --dt=f32:f33:f32 2x3:3x4", "--dt=f32:f33:f32: there is no data type 'f33'"),
        ("--matmul --stag=abc 2x3:3x4", "abc is not a tag for 2 dimensions"),
        ("--conv ic3oc4ih5", "kh must be given, and be at least 1"),
        ("--reorder --cross-engine=cpu2gpu 2x3", "--cross-engine=cpu2gpu: it is not supported"),
        ("--brgemm 2x3:3x4", "the brgemm driver is not supported"),
        ("--graph --case=a.json", "the graph driver is not supported"),
    ],
)
def test_what_is_not_read_is_skipped_by_name(command, reason):
    found = logged_problems(read_benchdnn([command, "--eltwise 3"]))
    assert [(each.problem, each.reason) for each in found.skipped] == [(command, reason)]
    assert len(found.runnable) == 1


def test_bad_batches_are_refused(tmp_path):
    (tmp_path / "loop").write_text("--batch=loop")
    for level in range(40):
        (tmp_path / f"twice{level}").write_text(f"--batch=twice{level + 1} " * 2)
    (tmp_path / "twice40").write_text("--reset " * 1000)
    many = ",".join(map(str, range(1000)))
    for command, message in [
        (f"--batch={tmp_path}/loop", "includes itself"),
        (f"--batch={tmp_path}/none", "there is no batch file"),
        (f"--batch={tmp_path}/twice0", "words; run a part"),
        (f"--eltwise --alpha={many} --beta={many} 3", "over 200,000 problems"),
        ("--matmul --dt=f32", "has no problem"),
        ("--matmull 2x3:3x4", "nor one of the drivers"),
        ("--matmul '2x3:3x4", "not a command line"),
    ]:
        with pytest.raises(DnntoolError, match=message):
            read_benchdnn([command])


def test_no_log_is_taken_for_a_batch_file(samples):
    assert not any(map(is_batch_file, samples.iterdir()))


@settings(max_examples=300)
@given(
    st.sampled_from([command for _, command in confirmed()]),
    st.integers(0, 300),
    st.integers(0, 6),
    st.sampled_from(
        [":", ",", "+", "x", "0", "-1", "", " ", "=", "_", ".", "é", "²", "*", "9" * 30]
    ),
)
def test_a_garbled_command_is_read_skipped_or_refused(command, at, length, junk):
    at %= len(command)
    try:
        trace = read_benchdnn([command[:at] + junk + command[at + length :]])
    except DnntoolError:
        return
    found = logged_problems(trace)
    assert len(found.runnable) + len(found.skipped) == trace.signatures.height


def test_check_keeps_the_layouts_and_names_options_that_it_does_not_apply():
    result = check("--eltwise --inplace=true --tag=aBx8b --alg=tanh,none 2x3x4", "numpy")
    assert [re.search("aBc8b.*tanh", case.problem) is not None for case in result.passed] == [True]
    assert "eltwise_none" in result.skipped[0].why_skipped
    assert any("--inplace" in note for note in result.notes)


@pytest.mark.parametrize(
    ("name", "key"), [("check", "passed"), ("replay", "replayed"), ("tune", "problems")]
)
def test_commands_take_command_lines_and_batch_files(cli, tmp_path, name, key):
    (tmp_path / "batch").write_text("--ip ic32oc8\n--encoding=csr ic3oc3\n")
    command = "benchdnn --rnn --alg=LBR_GRU t2sic8"
    done = cli(name, tmp_path / "batch", "--problem", command, "--engine", "numpy", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert {each["problem"].partition(",")[0] for each in result[key]} == {"inner_product", "rnn"}
    assert [each["reason"] for each in result["skipped"]] == ["--encoding is not supported"]


def test_an_exported_script_is_a_batch_file(cli, samples, tmp_path):
    done = cli("export", samples / "lstm_f32.log", "--to", "benchdnn")
    (tmp_path / "run.sh").write_text(done.stdout)
    assert is_batch_file(tmp_path / "run.sh")
    assert len(problems(files=[tmp_path / "run.sh"])) == done.stdout.count("\nbenchdnn ")
