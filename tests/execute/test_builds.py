"""Finding builds of oneDNN, and fitting them to a log."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dnntool.execute import builds
from dnntool.execute.builds import Build, UnusableBuild, Writer, describe, fits, rank
from dnntool.execute.builds import build as build_module
from dnntool.trace import read_logs, read_text
from tests.plugins.onednn.builds import path_of

FAKE = """
static struct {{ int v[3]; char *commit; unsigned cpu, gpu; }} v = {{{{3, {minor}, 1}}, "abc"}};
void *dnnl_version(void) {{ return &v; }}
const char *dnnl_runtime2str(int n) {{ return "OpenMP"; }}
const char *dnnl_cpu_isa2str(int n) {{ return "cpu_isa_avx2"; }}
int dnnl_get_effective_cpu_isa(void) {{ return 0; }}
void dnnl_matmul_primitive_desc_create(void) {{}}
void dnnl_primitive_desc_next_impl(void) {{}}
"""


def made_up(version, commit="", isa="avx512_core_bf16", runtime="OpenMP"):
    return Build(Path(f"/{version}/{commit}"), version, commit, runtime, isa, {})


def writer(*header):
    return Writer.of(read_text("".join(f"onednn_verbose,v1,info,{line}\n" for line in header)))


@pytest.mark.parametrize(
    ("header", "version", "commit", "is_same"),
    [
        ("oneDNN v3.12.0 (commit 2222222222)", "3.12.0", "2" * 40, True),
        ("oneDNN v3.12.0 (commit 1111111111)", "3.12.0", "1" * 40, True),
        ("oneDNN v3.12.0 (commit 3333333333)", "3.12.0", "1" * 40, False),
        ("oneDNN v3.13.4 (commit N/A)", "3.13.4", "", True),
        ("oneDNN v3.13.0 (commit N/A)", "3.13.4", "", False),
        ("oneDNN v3.12.9 (commit N/A)", "3.12.0", "1" * 40, False),
        ("oneDNN v3.7.1 (commit N/A)", "3.12.0", "1" * 40, False),  # a tie goes to the newer
        ("oneDNN v3.4.0 (commit N/A)", "3.2.0", "", False),
        ("oneDNN v2.7.3 (commit N/A)", "3.2.0", "", False),
        ("gpu,runtime:none", "3.13.4", "", False),
    ],
)
def test_the_commit_decides_and_then_the_nearest_version(header, version, commit, is_same):
    found = [made_up("3.2.0"), *(made_up("3.12.0", c * 40) for c in "12"), made_up("3.13.4")]
    best = rank(found, writer(header))[0]
    assert (best.build.version, best.build.commit, best.is_same_build) == (version, commit, is_same)


@pytest.mark.parametrize(
    ("logged", "here", "limit"),
    [
        ("Intel AVX2", "avx512_core_bf16", "avx2"),
        ("Intel AVX2", "avx2", None),
        ("Intel AVX10.1 and Intel AMX with bfloat16 and 8-bit integer support", "avx2", None),
        ("Intel AVX2 with Intel DL Boost", "avx512_core_bf16", "avx2"),
        ("Intel AVX2 with Intel DL Boost", "avx512_core_amx", "avx2_vnni"),
        ("Intel AVX10.2 and ACE support (preview)", "avx512_core_amx", "avx512_core_fp16"),
        ("AArch64 SVE (256 bits)", "avx2", None),
    ],
)
def test_the_isa_is_the_best_that_both_machines_have(monkeypatch, logged, here, limit):
    monkeypatch.setattr(builds.fit, "cpu_flags", frozenset)
    assert rank([made_up("3.2.0", isa=here)], writer(f"cpu,isa:{logged}"))[0].isa == limit
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX")
    assert rank([made_up("3.2.0", isa=here)], writer(f"cpu,isa:{logged}"))[0].isa is None


@pytest.mark.parametrize(
    ("logged", "runtime", "threads"), [(4, "OpenMP", 4), (9, "OpenMP", None), (4, "TBB", None)]
)
def test_the_thread_count_is_the_logs_if_it_can_be_had(monkeypatch, logged, runtime, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    header = writer(f"cpu,runtime:OpenMP,nthr:{logged}")
    assert rank([made_up("3.2.0", runtime=runtime)], header)[0].threads == threads


def test_pytorchs_copy_is_described_as_it_describes_itself():
    pytest.importorskip("torch")
    program = "import torch; torch.ones(9, 9).to_mkldnn()"
    environment = {**os.environ, "ONEDNN_VERBOSE": "1"}
    log = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    best = fits(read_text(log))[0]
    assert best.build.is_in_torch and best.is_same_build and best.isa is None
    assert f"oneDNN v{best.build.version} (commit {best.build.commit})" in log
    folder = best.build.path.parents[1]
    for lib in "torch", best.build.path, folder, folder / "lib":
        assert builds.find_builds(lib) == [best.build]


def test_an_active_environment_is_searched(monkeypatch, samples):
    conda = Path(path_of("conda"))
    monkeypatch.setenv("CONDA_PREFIX", str(conda.parents[1]))
    best = fits(read_logs([samples / "scratchpad_overrun.log"]))[0]
    assert best.build.path == conda.resolve()


@pytest.fixture
def compile_fake(tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def compile_to(minor, *flags):
        source, library = FAKE.format(minor=minor), tmp_path / "new.so"
        command = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return Path(shutil.copyfile(library, tmp_path / "libdnnl.so.3"))

    return compile_to


def test_a_file_is_examined_once_and_again_when_it_changes(compile_fake, monkeypatch):
    path = compile_fake(5, "-fvisibility=hidden")
    before = path.stat()
    assert describe(path).version == "3.5.1" and describe(path).offsets
    with monkeypatch.context() as patch:
        build_module._facts.cache_clear()  # as in a new process
        patch.setattr(build_module, "_examine", None)
        assert describe(path).version == "3.5.1"
    compile_fake(6, "-fvisibility=hidden")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert describe(path).version == "3.6.1"


def test_a_cache_that_cannot_be_used_is_done_without(compile_fake, tmp_path):
    (tmp_path / "cache").write_text("a file, not a folder")
    assert describe(compile_fake(5)).version == "3.5.1"


def test_a_stripped_copy_is_refused(compile_fake):
    with pytest.raises(UnusableBuild, match="stripped"):
        describe(compile_fake(5, "-fvisibility=hidden", "-s"))


def test_choosing_loads_neither_a_library_nor_the_runtime(samples):
    path_of("wheel")
    program = f"""
import sys
from dnntool.execute.builds import fits
from dnntool.trace import read_logs
assert fits(read_logs([{str(samples / "lstm_f32.log")!r}]))
maps = open("/proc/self/maps").read()
assert "dnntool.runtime" not in sys.modules and "libgomp" not in maps
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_another_system_is_told_so_and_not_what_to_install(monkeypatch):
    monkeypatch.setattr(builds.find.platform, "libc_ver", lambda: ("", ""))
    with pytest.raises(UnusableBuild, match=r"^the onednn engine needs Linux with glibc$"):
        builds.find_builds()
