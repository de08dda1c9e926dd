"""The part of libdnnl's C API that the engine calls. It is the same from 3.2 to 3.13.

Handles are `void *` and enumerations `int`. A function that a version lacks is simply not found.
"""

import re
from collections.abc import Mapping
from typing import Any

from dnntool_onednn.namespace import ffi

_WINDOW = "int64_t *strides, int64_t *dilations, int64_t *leading, int64_t *trailing"
_POOL = "int64_t *strides, int64_t *kernel, int64_t *dilations, int64_t *leading, int64_t *trailing"
_LRN = "int64_t size, float lrn_alpha, float lrn_beta, float k"
_NORM = "float epsilon, unsigned flags"
_CONVOLUTION = {
    "forward": f"int prop, int alg, md src, md weights, md bias, md dst, {_WINDOW}",
    "backward_data": f"int alg, md diff_src, md weights, md diff_dst, {_WINDOW}",
    "backward_weights": f"int alg, md src, md diff_weights, md diff_bias, md diff_dst, {_WINDOW}",
}
_STATES = "src_layer src_iter{} weights_layer weights_iter bias dst_layer dst_iter"
_CELLS = {  # the tensors of each kind of rnn
    **dict.fromkeys(["vanilla_rnn", "gru", "lbr_gru"], _STATES.format("")),
    **dict.fromkeys(["augru", "lbr_augru"], _STATES.format(" attention")),
    "lstm": "src_layer src_iter src_iter_c weights_layer weights_iter weights_peephole "
    "weights_projection bias dst_layer dst_iter dst_iter_c",
}


def _rnn(cell: str, *prefixes: str) -> str:
    tensors = ", ".join(f"md {p}{name}" for p in prefixes for name in _CELLS[cell].split())
    shared = f"int direction, {tensors}, unsigned rnn_flags"
    if cell == "vanilla_rnn":
        return f"int prop, int activation, {shared}, float alpha, float beta"
    return f"int prop, {shared}"


# The parameters between the engine and the forward hint (backward only) or the attributes.
# `operations` finds the value of each by its name, so a kind needs no other entry.
DESCRIPTORS = {
    **{f"convolution_{prop}": parameters for prop, parameters in _CONVOLUTION.items()},
    **{f"deconvolution_{prop}": parameters for prop, parameters in _CONVOLUTION.items()},
    **{f"{cell}_forward": _rnn(cell, "") for cell in _CELLS},
    **{f"{cell}_backward": _rnn(cell, "", "diff_") for cell in _CELLS},
    "inner_product_forward": "int prop, md src, md weights, md bias, md dst",
    "inner_product_backward_data": "md diff_src, md weights, md diff_dst",
    "inner_product_backward_weights": "md src, md diff_weights, md diff_bias, md diff_dst",
    "matmul": "md src, md weights, md bias, md dst",
    "binary": "int alg, md src0, md src1, md dst",
    "binary:_v2": "int alg, md src0, md src1, md src2, md dst",
    "concat": "md dst, int count, int axis, md *sources",
    "sum": "md dst, int count, float *scales, md *sources",
    "reduction": "int alg, md src, md dst, float p, float eps",
    "shuffle_forward": "int prop, md src, md dst, int axis, int64_t group",
    "shuffle_backward": "md diff_src, md diff_dst, int axis, int64_t group",
    "eltwise_forward": "int prop, int alg, md src, md dst, float alpha, float beta",
    "eltwise_backward": "int alg, md diff_src, md diff_dst, md data, float alpha, float beta",
    "softmax_forward": "int prop, int alg, md src, md dst, int axis",
    "softmax_backward": "int alg, md diff_src, md diff_dst, md dst, int axis",
    "pooling_forward": f"int prop, int alg, md src, md dst, {_POOL}",
    "pooling_backward": f"int alg, md diff_src, md diff_dst, {_POOL}",
    "prelu_forward": "int prop, md src, md weights, md dst",
    "prelu_backward": "md src, md weights, md diff_src, md diff_weights, md diff_dst",
    "lrn_forward": f"int prop, int alg, md src, md dst, {_LRN}",
    "lrn_backward": f"int alg, md diff_src, md diff_dst, md src, {_LRN}",
    "resampling_forward": "int prop, int alg, float *factors, md src, md dst",
    "resampling_backward": "int alg, float *factors, md diff_src, md diff_dst",
    "batch_normalization_forward": f"int prop, md src, md dst, {_NORM}",
    "batch_normalization_backward": f"int prop, md diff_src, md diff_dst, md src, {_NORM}",
    "group_normalization_forward": f"int prop, md src, md dst, int64_t groups, {_NORM}",
    "group_normalization_backward": (
        f"int prop, md diff_src, md diff_dst, md src, int64_t groups, {_NORM}"
    ),
    "layer_normalization_forward": f"int prop, md src, md dst, md variance, {_NORM}",
    "layer_normalization_forward:_v2": f"int prop, md src, md dst, md variance, int type, {_NORM}",
    "layer_normalization_backward": (
        f"int prop, md diff_src, md diff_dst, md src, md variance, {_NORM}"
    ),
    "layer_normalization_backward:_v2": (
        f"int prop, md diff_src, md diff_dst, md src, md variance, int diff_type, int type, {_NORM}"
    ),
}


def descriptor_function(name: str) -> str:
    operation, _, suffix = name.partition(":")
    return f"dnnl_{operation}_primitive_desc_create{suffix}"


_pointer_types: dict[str, str] = {}  # by the function's name


def declare(source: str) -> None:
    """Declare C types and functions, so that they can be called by name or by address."""
    ffi.cdef(source)
    for result, name, parameters in re.findall(r"(\w+ \*?)(dnnl_\w+)\(([^)]*)\);", source):
        _pointer_types[name] = f"{result}(*)({parameters})"


class LocalFunctions:
    """Stands in for a cffi library whose file, like PyTorch's, does not export oneDNN's API."""

    def __init__(self, exported: Any, address: int, offsets: Mapping[str, int]) -> None:
        self._exported, self._address, self._offsets = exported, address, offsets

    def __getattr__(self, name: str) -> Any:
        if name in self._offsets and name in _pointer_types:
            function = ffi.cast(_pointer_types[name], self._address + self._offsets[name])
        else:
            function = getattr(self._exported, name)  # OpenMP's, for one
        setattr(self, name, function)
        return function


declare(
    """
    typedef struct { int major, minor, patch; char *hash; unsigned cpu_runtime, gpu_runtime; }
        dnnl_version_t;
    typedef struct { int arg; void *memory; } dnnl_exec_arg_t;

    /* How every 3.x lays out the start of a memory descriptor; see descriptors.py. */
    typedef struct {
        int head[2]; int64_t dims[12]; int data_type;
        int64_t padded_dims[12], padded_offsets[12], offset0; int format_kind;
        int64_t strides[12]; int inner_nblks; int64_t inner_blks[12], inner_idxs[12];
        uint64_t tail[128];
    } dnnl_memory_desc, *md;
    typedef struct { uint64_t flags; int s8m; float sa; int zpm; } dnnl_memory_extra;

    dnnl_version_t *dnnl_version(void);
    char *dnnl_status2str(int);
    char *dnnl_runtime2str(unsigned);
    char *dnnl_dt2str(int);
    char *dnnl_alg_kind2str(int);
    char *dnnl_fmt_tag2str(int);
    char *dnnl_rnn_direction2str(int);
    char *dnnl_prop_kind2str(int);
    char *dnnl_fpmath_mode2str(int);
    char *dnnl_accumulation_mode2str(int);
    char *dnnl_cpu_isa2str(int);
    int dnnl_get_effective_cpu_isa(void);
    int dnnl_set_primitive_cache_capacity(int);
    int dnnl_engine_create(void **engine, int kind, size_t index);
    int dnnl_stream_create(void **stream, void *engine, unsigned flags);
    int dnnl_stream_wait(void *stream);
    int dnnl_stream_destroy(void *stream);

    int dnnl_memory_desc_create_with_strides(md *, int ndims, int64_t *, int type, int64_t *);
    int dnnl_memory_desc_destroy(md);
    int dnnl_memory_desc_equal(md, md);
    size_t dnnl_memory_desc_get_size(md);
    int dnnl_memory_create(void **memory, md, void *engine, void *address);
    int dnnl_memory_set_data_handle(void *memory, void *address);
    int dnnl_memory_destroy(void *memory);

    int dnnl_primitive_attr_create(void **attr);
    int dnnl_primitive_attr_destroy(void *attr);
    int dnnl_primitive_attr_set_scratchpad_mode(void *attr, int mode);
    int dnnl_primitive_attr_set_fpmath_mode(void *attr, int mode);
    int dnnl_primitive_attr_set_fpmath_mode_v2(void *attr, int mode, int on_integers);
    int dnnl_primitive_attr_set_accumulation_mode(void *attr, int mode);
    int dnnl_primitive_attr_set_deterministic(void *attr, int value);
    int dnnl_primitive_attr_set_scales_mask(void *attr, int arg, int mask);
    int dnnl_primitive_attr_set_scales(void *, int arg, int mask, int, int64_t *groups, int type);
    int dnnl_primitive_attr_set_zero_points_mask(void *attr, int arg, int mask);
    int dnnl_primitive_attr_set_zero_points(void *, int arg, int mask, int, int64_t *, int type);
    int dnnl_primitive_attr_set_post_ops(void *attr, void *post_ops);
    int dnnl_post_ops_create(void **post_ops);
    int dnnl_post_ops_destroy(void *post_ops);
    int dnnl_post_ops_append_sum(void *post_ops, float scale, int32_t zero_point, int type);
    int dnnl_post_ops_append_eltwise(void *post_ops, int alg, float alpha, float beta);
    int dnnl_post_ops_append_binary(void *post_ops, int alg, md operand);
    int dnnl_post_ops_append_prelu(void *post_ops, int mask);

    int dnnl_reorder_primitive_desc_create(void **, md src, void *, md dst, void *, void *attr);
    int dnnl_primitive_desc_next_impl(void *descriptor);
    int dnnl_primitive_desc_clone(void **clone, void *descriptor);
    int dnnl_primitive_desc_query(void *descriptor, int what, int index, void *result);
    md dnnl_primitive_desc_query_md(void *descriptor, int what, int index);
    int dnnl_primitive_desc_destroy(void *descriptor);
    int dnnl_primitive_create(void **primitive, void *descriptor);
    int dnnl_primitive_execute(void *primitive, void *stream, int count, dnnl_exec_arg_t *);
    int dnnl_primitive_destroy(void *primitive);

    int dnnl_threadpool_interop_set_max_concurrency(int count);
    int omp_get_max_threads(void);
    void omp_set_num_threads(int count);
    int omp_pause_resource_all(int kind);
    """
    + "".join(
        f"int {descriptor_function(name)}(void **, void *engine, {parameters}, "
        f"{'void *hint, ' if 'backward' in name else ''}void *attr);"
        for name, parameters in DESCRIPTORS.items()
    )
)
