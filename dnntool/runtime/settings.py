"""oneDNN's environment variables."""

import os


def setting(name: str) -> str:
    """Returns the value of ONEDNN_<name>, or else of DNNL_<name>, or an empty string."""
    return (os.environ.get(f"ONEDNN_{name}") or os.environ.get(f"DNNL_{name}") or "").strip()


def number_setting(name: str, default: int) -> int:
    text = setting(name)
    return int(text) if text.isdecimal() else default
