"""Draws docs/screenshot.svg, the picture in the README, from a real log."""

import asyncio
import os
import re
from pathlib import Path

from dnntool.trace.read.follow import LogFeed
from dnntool_tui.app import DnntoolApp
from dnntool_tui.scripted import settle
from dnntool_tui.session import Session

ROOT = Path(__file__).parent.parent
LOG = ROOT / "sample_logs" / "resnet50_steps.log"
SIZE = (136, 45)


async def screenshot() -> str:
    app = DnntoolApp(Session(LogFeed([str(LOG)])))
    async with app.run_test(size=SIZE) as pilot:
        await settle(pilot)
        return app.export_screenshot(title=f"dnntool {LOG.name}", simplify=True)


if __name__ == "__main__":
    os.environ.pop("NO_COLOR", None)
    os.environ["DNNTOOL_THEME"] = "dark"
    svg = asyncio.run(screenshot())
    # An image in a page may not fetch fonts, so it names those that systems have.
    svg = re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code,", "'DejaVu Sans Mono', Menlo, Consolas,")
    (ROOT / "docs" / "screenshot.svg").write_text(svg, encoding="utf-8")
