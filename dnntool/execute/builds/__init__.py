"""The builds of oneDNN on this machine, and which of them fits a log.

No library is loaded into this process, and the runtime is not imported.
"""

from dnntool.execute.builds.build import Build, UnusableBuild, describe
from dnntool.execute.builds.find import Lib, find_builds, survey_builds
from dnntool.execute.builds.fit import Fit, Writer, fits, rank

__all__ = [
    "Build",
    "Fit",
    "Lib",
    "UnusableBuild",
    "Writer",
    "describe",
    "find_builds",
    "fits",
    "rank",
    "survey_builds",
]
