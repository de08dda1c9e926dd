"""Takes copies of a model and its inputs, from a running script or from the caller."""

THROUGH_PYTHON = """\
From Python, give dnntool a function that builds the model, which each worker then calls: \
dnntool.optimize(build_model, inputs), or with step=lambda model: ... for a step of your own"""
