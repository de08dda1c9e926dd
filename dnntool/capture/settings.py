"""The environment that makes oneDNN log, and why it may stay silent all the same."""

import os

NO_LINES = """\
No oneDNN line came. The usual reasons:
  - Nothing ran in oneDNN. PyTorch sends float32 matmuls and small convolutions elsewhere;
    TensorFlow needs TF_ENABLE_ONEDNN_OPTS=1 on some CPUs; CUDA does not use oneDNN.
  - The program redirects its standard output, or starts the work with another environment
    (docker, ssh, sudo), or sets ONEDNN_VERBOSE itself.
  - This build of oneDNN has verbose mode compiled out, or writes to ONEDNN_VERBOSE_LOGFILE."""


def logging_environment() -> dict[str, str]:
    """Returns the variables that make any version log everything. A user's `filter=` is kept."""
    flags = os.environ.get("ONEDNN_VERBOSE", "").split(",")
    filters = [flag for flag in flags if flag.startswith("filter=")]
    return {
        "ONEDNN_VERBOSE": ",".join(["2", "all", *filters]),  # before 3.2 only the number is read
        "DNNL_VERBOSE": "2",
        "MKLDNN_VERBOSE": "2",
        "ONEDNN_VERBOSE_TIMESTAMP": "1",
        "DNNL_VERBOSE_TIMESTAMP": "1",
    }
