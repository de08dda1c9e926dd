"""The views. Each is imported when it is first shown, so that the UI starts sooner."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dnntool_tui.views.base import View


def view_class(name: str) -> "type[View[Any]]":
    view: type[View[Any]]
    match name:
        case "overview":
            from dnntool_tui.views.overview import OverviewView as view
        case "hotspots":
            from dnntool_tui.views.hotspots import HotspotsView as view
        case "dispatch":
            from dnntool_tui.views.dispatch import DispatchView as view
        case "timeline":
            from dnntool_tui.views.timeline import TimelineView as view
        case "cache":
            from dnntool_tui.views.cache import CacheView as view
        case "findings":
            from dnntool_tui.views.findings import FindingsView as view
        case "modules":
            from dnntool_tui.views.modules import ModulesView as view
        case "diff":
            from dnntool_tui.views.diff import DiffView as view
        case "lines":
            from dnntool_tui.views.lines import LinesView as view
    return view
