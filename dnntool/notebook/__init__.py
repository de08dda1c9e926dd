"""`%load_ext dnntool`, `%%dnntool`, and results that show as HTML and as plain text."""

from typing import Any

from dnntool.notebook.display import register_display

__all__ = ["load_ipython_extension", "register_display"]


def load_ipython_extension(shell: Any) -> None:
    from dnntool.notebook.magic import DnntoolMagics

    register_display(shell)
    shell.register_magics(DnntoolMagics)
