"""Tells IPython how to show results. Classes go by name, so registering imports nothing."""

from functools import partial
from importlib import import_module
from typing import Any

# Where each class is defined, and the function that gives its Rich renderable.
_VIEWS = {
    "trace.trace.Trace": "notebook.views.trace",
    "model.finding.Finding": "notebook.views.finding",
    "model.memory.MemoryDesc": "notebook.views.memory_desc",
    "model.problem.Problem": "notebook.views.problem",
    "analysis.summary.Summary": "report.text.summary.render",
    "analysis.summary.breakdown.Breakdown": "report.text.top.render",
    "analysis.dispatch.Dispatch": "report.text.why.render",
    "analysis.dispatch.Decision": "report.text.why.render_decision",
    "analysis.doctor.Diagnosis": "report.text.doctor.render",
    "analysis.diff.Diff": "report.text.diff.render",
    "analysis.roofline.Roofline": "report.text.roofline.render",
    "lab.replay.Replay": "report.text.replay.render",
    "lab.tune.result.Tuning": "report.text.tune.render",
    "checks.results.CheckResult": "report.text.check.render",
}


def register_display(shell: Any) -> None:
    formatters = shell.display_formatter.formatters
    for result, view in _VIEWS.items():
        module, _, name = f"dnntool.{result}".rpartition(".")
        formatters["text/html"].for_type_by_name(module, name, partial(_html, view))
        formatters["text/plain"].for_type_by_name(module, name, partial(_text, view))


def _renderable(view: str, result: object) -> Any:
    module, _, name = f"dnntool.{view}".rpartition(".")
    return getattr(import_module(module), name)(result)


def _html(view: str, result: object) -> str:
    from dnntool.report.html.markup import stylesheet, to_html

    return f"<style>{stylesheet('results')}</style>{to_html(_renderable(view, result))}"


def _text(view: str, result: object, printer: Any, is_cycle: bool) -> None:
    from dnntool.report.html.markup import to_text

    for index, line in enumerate(to_text(_renderable(view, result)).strip("\n").split("\n")):
        if index:
            printer.break_()
        printer.text(line)
