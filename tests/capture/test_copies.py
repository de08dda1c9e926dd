"""What a copy of a model is told about the program that it came from."""

import os

import pytest

pytest.importorskip("torch")

from dnntool.capture.models.copies import running_files


@pytest.mark.parametrize(
    ("name", "is_file"), [("script.py", True), ("<string>", False), ("<stdin>", False)]
)
def test_only_code_from_a_file_is_kept_from_running_again(name, is_file):
    files = eval(compile("running_files()", name, "eval"), {"running_files": running_files})
    assert (os.path.abspath(name) in files) == is_file
