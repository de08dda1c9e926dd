import json
import os
import shlex

from dnntool.checks.graph import check_graph
from dnntool.runtime import get_engine
from tests.checks.graph.writing import Writer, attention, convolution_block, quantized_layers

KERNEL = """
from dnntool.runtime import Implementation

class Relu(Implementation):
    name, kind = "leaky:any", "eltwise"

    def execute(self, call):
        call.write("dst", call.read("src").clip(-0.01))
"""


def test_a_folder_of_graphs(cli, tmp_path):
    attention().save(tmp_path)
    (tmp_path / "windows").mkdir()
    text = json.dumps(convolution_block().document(), indent=1).replace("\n", "\r\n")
    (tmp_path / "windows" / "block.json").write_bytes(text.encode("utf-16"))
    huge = Writer()
    huge.op("ReLU", [2**20, 2**20])
    huge.save(tmp_path, "huge.json")
    done = cli("check", tmp_path, "--engine", "numpy", "--json")
    assert (done.returncode, len(done.json["passed"]), done.json["findings"]) == (0, 2, [])
    assert ["too big for memory" in case["reason"] for case in done.json["skipped"]] == [True]


def test_an_unknown_op_is_bad_input(cli, tmp_path):
    g = Writer()
    g.op("[bold]Swizzle", [4])
    done = cli("check", g.save(tmp_path), "--engine", "numpy")
    assert done.returncode == 2
    assert "unknown kind '[bold]Swizzle'" in " ".join((done.stdout + done.stderr).split())


def test_fused_partitions_in_the_worker(cli, onednn, tmp_path):
    refused = Writer()
    refused.op("ReduceL1", [4, 1], axes=[1])
    paths = refused.save(tmp_path, "refused.json"), convolution_block().save(tmp_path)
    done = cli("check", *paths, "--engine", "onednn", "--lib", onednn.library.path, "--json")
    assert (done.returncode, len(done.json["passed"])) == (0, 2)


def test_a_faulty_kernel_is_named_and_the_command_reproduces_it(cli, tmp_path):
    (kernel := tmp_path / "leaky.py").write_text(KERNEL)
    done = cli("check", convolution_block().save(tmp_path), "--kernels", kernel, "--json")
    (finding,) = done.json["findings"]
    assert (done.returncode, finding["details"]["op"]["id"]) == (1, 101)
    again = cli(*shlex.split(finding["details"]["reproduce"])[1:])
    assert again.returncode == 1
    assert "op 101 (ReLU 'relu_1') is the first to diverge" in " ".join(again.stdout.split())


def test_the_files_that_libdnnl_dumps_are_read(cli, onednn, tmp_path):
    (dumps := tmp_path / "dumps").mkdir()
    path, library = quantized_layers().save(tmp_path), ("--lib", onednn.library.path)
    dumping = {"cwd": dumps, "env": os.environ | {"ONEDNN_GRAPH_DUMP": "graph"}}
    assert cli("check", path, "--engine", "onednn", *library, **dumping).returncode == 0
    files = list(dumps.glob("*.json"))
    assert files or onednn.library.version < (3, 3)  # built without the option
    for file in files:
        assert check_graph(file, get_engine("numpy")).status == "passed"
