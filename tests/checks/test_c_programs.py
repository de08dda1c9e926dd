"""The C programs are compiled with gcc and run against the libdnnl that has headers."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from dnntool.checks import check, findings, gallery
from dnntool.checks.c_programs import c_programs
from dnntool.checks.c_programs.plan import program_files
from dnntool.checks.findings import Origin, Points
from dnntool.checks.targets import from_text
from dnntool.execute.verify.compare import Comparison
from dnntool.model import kinds
from dnntool.model.impl import ASKED
from dnntool.runtime import Unimplemented
from dnntool.runtime.requests import dispatch_logged
from tests import cpu
from tests.plugins.onednn.builds import engine_of, path_of

OVERRUN = "--conv --dir=BWD_W --stag=axb --dtag=axb mb2ic{}oc16_ih224oh112kh1sh2ph0"
GRU = "--rnn --alg=VANILLA_GRU --prop=FWD_D --cfg={} t3mb4sic36"
POINTS = Points(1, 1, ((0,),))


@pytest.fixture
def lib():
    path = Path(path_of("conda"))
    if not (shutil.which("gcc") and (path.parents[1] / "include" / "dnnl.h").exists()):
        pytest.skip("needs gcc and oneDNN's headers")
    return path


@pytest.fixture
def run(lib, tmp_path):
    def run(files, *more):
        for name, contents in files.items():
            (tmp_path / name).write_bytes(contents)
        sources = [name for name in files if name.endswith(".c")]
        paths = f"-I{lib.parents[1]}/include", f"-L{lib.parent}", f"-Wl,-rpath,{lib.parent}"
        options = "-Wall", "-Werror", "-Wno-unused-function", "-ldnnl", "-lm", "-pthread"
        subprocess.run(["gcc", *sources, *paths, *options, *more], cwd=tmp_path, check=True)
        done = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout

    return run


def problem_of(command):
    return str(from_text(command).problem(0))


def on_twin(finding, command):
    twin = replace(finding, origin=replace(finding.origin, problem=problem_of(command)))
    return next(c_programs([twin])).files


def test_the_real_scratchpad_overrun(cli, lib, run, tmp_path):
    folder = tmp_path / "new" / "bugs"
    options = "check", "--lib", lib, "--problem", OVERRUN.format(3), "-o", folder
    done = cli(*options)
    [source] = folder.iterdir()
    assert (done.returncode, str(source) in done.stderr) == (1, True)
    assert "benchdnn --conv " in done.stdout
    assert source.stat().st_size < 12_000
    status, printed = run({source.name: source.read_bytes()})
    assert (status, "of scratchpad" in printed) == (1, True)

    source.write_text("mine")
    done = cli(*options)
    assert (done.returncode, "--force" in done.stderr, source.read_text()) == (2, True, "mine")
    assert cli(*options, "--force").returncode == 1
    assert "dnnl.h" in source.read_text()

    [finding] = check(OVERRUN.format(3), lib=lib).findings
    assert run(on_twin(finding, OVERRUN.format(16)))[0] == 0


def test_a_real_wrong_result(lib, run):
    cpu.require(cpu.AVX512)
    finding = check(GRU.format("bf16"), lib=lib).findings[0]
    assert "--cfg=bf16 " in finding.origin.benchdnn
    status, printed = run(next(c_programs([finding])).files)
    assert (status, "values of dst_layer are wrong" in printed) == (1, True)
    assert run(on_twin(finding, GRU.format("bf16f32")))[0] == 0


def files_for(finding, problem, lib, name="shown"):
    engine = engine_of("conda")
    impl = dispatch_logged(engine, problem, ASKED)[0].name
    origin = Origin(
        str(problem), impl, "onednn", "", lib=str(lib), isa=engine.isa, threads=1, seed=0
    )
    return program_files(replace(finding, origin=origin), name)


def mismatch(output, **more):
    return findings.Mismatch(output, Comparison(1), **more)


# oneDNN has no CPU kernel for these, so the example before each takes its place.
REFUSED = [
    "batch_normalization/forward_inference/CHA",
    "batch_normalization/forward_training/CHA",
    "batch_normalization/backward/CHA",
    "batch_normalization/backward_data/CHA",
    "layer_normalization/backward_data/GC",
    "layer_normalization/backward_data/CH",
]


@pytest.mark.parametrize("name", REFUSED)
def test_the_examples_left_out_have_no_kernel(name, lib):
    with pytest.raises(Unimplemented, match="has no implementation"):
        dispatch_logged(engine_of("conda"), kinds.examples()[name], ASKED)


def one_of_each():
    """Return the last example of each kind and direction, and some with unusual arguments."""
    examples = kinds.examples()
    usable = [name for name in examples if "f16" not in name and name not in REFUSED]
    chosen = {name.rpartition("/")[0]: name for name in usable}
    more = ["matmul/post2", "matmul/int8", "reorder/to-ABcd8b16a2b", "matmul/groups"]
    more += ["convolution/forward_inference/2d-s8", "pooling/backward_data/max-blocked"]
    summed = pytest.param(
        from_text("--matmul --attr-post-ops=sum:0.5 3x5:5x7").problem(0), id="sum post-op"
    )
    return [summed, *(pytest.param(examples[name], id=name) for name in [*chosen.values(), *more])]


@pytest.mark.parametrize("problem", one_of_each())
def test_a_healthy_kernel_gives_the_expected_values(problem, lib, run):
    if "weights" in problem.arguments and problem["weights"].dtype == "s8":
        cpu.require(cpu.VNNI)  # without it, oneDNN saturates on the full range
    output = next(name for name, argument in problem.arguments.items() if argument.is_written)
    status, printed = run(files_for(mismatch(output, family="full"), problem, lib))
    assert (status, printed.splitlines()[1:]) == (0, ["no fault"])


# The linker sends the program's calls here first. Its reorders have two arguments, and stay right.
SHIM = """
#define _GNU_SOURCE
#include <alloca.h>
#include <dnnl.h>
#include <fenv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
dnnl_status_t __real_dnnl_primitive_execute(void *, void *, int, const dnnl_exec_arg_t *);
dnnl_status_t __wrap_dnnl_primitive_execute(void *p, void *s, int n, const dnnl_exec_arg_t *args) {
    if (n == 2) return __real_dnnl_primitive_execute(p, s, n, args);
    static _Atomic int calls, inside;
    float *src, *dst;
    dnnl_memory_get_data_handle(args[0].memory, (void **)&src);
    dnnl_memory_get_data_handle(args[2].memory, (void **)&dst);
    volatile float old = dst[0];
    calls++;
    inside++;
    dnnl_status_t status = __real_dnnl_primitive_execute(p, s, n, args);
    %s;
    inside--;
    (void)old;
    return status;
}
"""


def out_of_bounds(offset, access, side, distance):
    return findings.OutOfBounds("src0", "argument", 96, offset, access, side, distance, ())


PLANTED = {
    "old = src[24]": out_of_bounds(96, "read", "after", 0),
    "dst[24] = 1": out_of_bounds(96, "write", "after", 0),
    "old = src[-1]": out_of_bounds(-4, "read", "before", 4),
    "src[1] = 0": out_of_bounds(4, "write", "inside", 0),
    "abort()": findings.Stopped("execute", rule="crash", message="it aborted */ \\"),
    "dst[7] = 1": findings.NonzeroPadding("dst", POINTS, (1.0,)),
    "dst[1] *= 1.001f": mismatch("dst"),
    "dst[1] += dst == src": mismatch("dst", way="in place"),
    "dst[1] += (size_t)dst % 16": mismatch("dst", way="unaligned buffers"),
    "dst[0] = old": findings.UnwrittenOutput("dst", POINTS),
    "dst[0] += calls == 90": findings.Nondeterministic("dst", POINTS),
    "usleep(20); dst[0] += inside > 1": findings.Nondeterministic("dst", POINTS, way="concurrent"),
    "memset(alloca(99999), 1, 99999)": findings.StackOverLimit("execute", 1, "hard", 1, 65536),
    "fesetround(FE_UPWARD)": findings.FloatStateChanged("execute", ("rounding",)),
    "old = !malloc(256)": findings.MemoryGrowth(256, 100),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_each_kind_of_finding_shows_a_planted_fault_and_only_that(fault, lib, run):
    problem = from_text("--binary --stag=aBx8b:aBx8b --dtag=aBx8b 1x5x3:1x5x3").problem(0)
    files = files_for(PLANTED[fault], problem, lib)
    assert run(files)[0] == 0
    status, printed = run(
        files | {"shim.c": (SHIM % fault).encode()}, "-Wl,--wrap=dnnl_primitive_execute"
    )
    assert (status, "FAULT" in printed) == (1, True)


def test_large_inputs_and_runtime_dimensions(lib, run):
    problem = from_text(
        "--matmul --stag=ab --wtag=ba --dtag=ab --runtime_dims_masks=1:0 9x300:300x200"
    )
    files = files_for(mismatch("dst"), problem.problem(0), lib)
    assert b"DNNL_RUNTIME_DIM_VAL" in files["shown.c"]
    assert len(files["shown.c"]) < 12_000 < len(files["shown.bin"])
    assert run(files)[0] == 0
    assert run(files | {"shown.bin": files["shown.bin"][4:] + bytes(4)})[0] == 1


def test_a_finding_outside_libdnnl_has_a_command_and_no_program():
    [finding] = check(gallery.PROBLEM, "numpy", impl=gallery.kernel("python", "mismatch")).findings
    assert "benchdnn --eltwise " in finding.origin.benchdnn
    assert next(c_programs([finding])).reason == "it was not found in libdnnl"
