import json
import pickle
from dataclasses import replace

import numpy as np

from dnntool.checks import gallery
from dnntool.checks.findings import Mismatch, Origin, OutOfBounds
from dnntool.execute.verify.compare import compare
from dnntool.execute.verify.tolerance import Tolerance
from dnntool.model import Finding


def test_a_finding_has_typed_fields_and_the_same_details(check):
    (found,) = check(gallery.PROBLEM, impl=gallery.kernel("python", "scratchpad-overrun")).findings
    assert isinstance(found, OutOfBounds)
    assert (found.buffer, found.side) == ("tmp", "after")
    assert found.details["offset"] == found.offset == found.size + found.distance
    assert found.details["reproduce"] == found.origin.reproduce
    assert found.to_json().keys() == vars(Finding("", "")).keys()


def test_details_are_strict_json_and_follow_the_fields():
    found = Mismatch("dst", compare([np.nan], [1.0], Tolerance()))
    assert pickle.loads(pickle.dumps(found)) == found
    assert "impl" not in found.details
    placed = replace(found, origin=Origin("p", "i", "e", ""), details={"modules": ["m"]})
    assert isinstance(placed, Mismatch)
    details = json.loads(json.dumps(placed.to_json(), allow_nan=False))["details"]
    assert details["worst"] == [{"index": [0], "got": "nan", "expected": 1.0}]
    assert (details["impl"], details["modules"]) == ("i", ["m"])
