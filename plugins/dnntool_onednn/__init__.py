"""The `onednn` engine: the real libdnnl 3.x, through cffi."""

from dnntool_onednn.engine import OnednnEngine

factory = OnednnEngine
