from dnntool.analysis.timeline import *  # noqa: F403  # TEMP-ALIAS
