"""Fused blocks of a transformer, which are read from logs but not modelled."""

from dnntool.model.kinds.base import Kind


class Sdpa(Kind):
    name = "sdpa"
    is_runnable = prints_shape = has_channels = False


class GatedMlp(Kind):
    name = "gated_mlp"
    ref_is_fast = True  # it runs three matmuls
    is_runnable = prints_shape = False
