"""The program that holds a copy of the model. It answers each line of JSON with another."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

from dnntool.errors import DnntoolError


def _never_run(files: list[str]) -> None:
    """Refuses any import of the user's script, such as one inside a `forward`."""
    refused = set(map(os.path.realpath, files))

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "exec" and os.path.realpath(getattr(args[0], "co_filename", "")) in refused:
            raise DnntoolError(f"it imports {args[0].co_filename}, which must not run again")

    sys.addaudithook(audit)


def _open(folder: Path) -> Any:
    about = json.loads((folder / "about.json").read_text())
    sys.path[:] = about["path"]
    _never_run(about["never_run"])
    import torch

    from dnntool.lab.optimize.inside.session import Session

    if torch.get_num_threads() != about["threads"]:
        torch.set_num_threads(about["threads"])
    if about["matmul_precision"] != "highest":
        torch.set_float32_matmul_precision(about["matmul_precision"])
    torch.backends.mkldnn.enabled = about["onednn"]
    torch.set_default_dtype(getattr(torch, about["default_dtype"]))
    return Session(folder, about)


def _describe(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    if isinstance(error, DnntoolError):
        return lines[0]
    is_from_torchscript = "TorchScript" in lines[0]  # its cause comes after a traceback
    return lines[-1][:300] if is_from_torchscript else f"{type(error).__name__}: {lines[0][:300]}"


def serve(requests: int, replies: int) -> None:
    session = None
    with open(requests) as source, open(replies, "w", buffering=1) as sink:
        os.set_inheritable(replies, False)
        for name, *arguments in map(json.loads, source):
            reply: dict[str, Any] = {"value": None}
            try:
                if name == "open":
                    session = _open(Path(*arguments))
                else:
                    reply["value"] = getattr(session, name)(*arguments)
            except (Exception, SystemExit) as error:
                reply = {"error": _describe(error)}
            print(json.dumps(reply), file=sink)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
