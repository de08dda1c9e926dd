"""Tells IPython how to show results, as HTML and as plain text."""

from typing import Any

from dnntool.model import Finding, MemoryDesc, Problem
from dnntool.model.result import Displayed
from dnntool.report import render


def register_display(shell: Any) -> None:
    for shown in (Displayed, Finding, MemoryDesc, Problem):
        shell.display_formatter.mimebundle_formatter.for_type(shown, _html_and_text)


def _html_and_text(value: object) -> dict[str, str]:
    from dnntool.report.html.markup import stylesheet, to_html, to_text

    return {
        "text/html": f"<style>{stylesheet('results')}</style>{to_html(render(value))}",
        "text/plain": to_text(render(value)).strip("\n"),
    }
