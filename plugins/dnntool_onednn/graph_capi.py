"""The part of oneDNN's Graph API that the engine calls. Versions only append to its lists."""

from dnntool_onednn.capi import declare

declare("""
    typedef struct {
        size_t id; int ndims; int64_t dims[12]; int data_type, property, layout_type;
        int64_t strides[12];
    } logical_tensor;

    int dnnl_graph_op_create(void **op, size_t id, int kind, char *name);
    int dnnl_graph_op_destroy(void *op);
    int dnnl_graph_op_add_input(void *op, logical_tensor *);
    int dnnl_graph_op_add_output(void *op, logical_tensor *);
    int dnnl_graph_op_set_attr_f32(void *op, int name, float *, size_t count);
    int dnnl_graph_op_set_attr_s64(void *op, int name, int64_t *, size_t count);
    int dnnl_graph_op_set_attr_bool(void *op, int name, uint8_t *, size_t count);
    int dnnl_graph_op_set_attr_str(void *op, int name, char *, size_t length);

    int dnnl_graph_graph_create_with_fpmath_mode(void **graph, int engine_kind, int mode);
    int dnnl_graph_graph_set_fpmath_mode(void *graph, int mode, int on_integers);
    int dnnl_graph_graph_destroy(void *graph);
    int dnnl_graph_add_op(void *graph, void *op);
    int dnnl_graph_graph_finalize(void *graph);
    int dnnl_graph_graph_filter(void *graph, int policy);
    int dnnl_graph_graph_get_partition_num(void *graph, size_t *count);
    int dnnl_graph_graph_get_partitions(void *graph, size_t count, void **partitions);

    int dnnl_graph_partition_destroy(void *partition);
    int dnnl_graph_partition_is_supported(void *partition, uint8_t *answer);
    int dnnl_graph_partition_get_op_num(void *partition, size_t *count);
    int dnnl_graph_partition_get_ops(void *partition, size_t count, size_t *ids);
    int dnnl_graph_partition_get_input_ports_num(void *partition, size_t *count);
    int dnnl_graph_partition_get_input_ports(void *partition, size_t count, logical_tensor *);
    int dnnl_graph_partition_get_output_ports_num(void *partition, size_t *count);
    int dnnl_graph_partition_get_output_ports(void *partition, size_t count, logical_tensor *);
    int dnnl_graph_partition_compile(void *partition, void *compiled,
        size_t, logical_tensor **inputs, size_t, logical_tensor **outputs, void *engine);

    int dnnl_graph_compiled_partition_create(void **compiled, void *partition);
    int dnnl_graph_compiled_partition_destroy(void *compiled);
    int dnnl_graph_compiled_partition_execute(void *compiled, void *stream,
        size_t, void **inputs, size_t, void **outputs);
    int dnnl_graph_tensor_create(void **tensor, logical_tensor *, void *engine, void *address);
    int dnnl_graph_tensor_create_scalar(void **tensor, logical_tensor *, void *address);
    int dnnl_graph_tensor_destroy(void *tensor);
    int dnnl_graph_set_compiled_partition_cache_capacity(int);
    int dnnl_graph_set_constant_tensor_cache(int enabled);

    void omp_set_max_active_levels(int levels);
""")

CPU, FUSION_POLICY, STRIDED, BOOLEAN = 1, 1, 2, 8
USAGES = {"variable": 1, "constant": 2, "host_scalar": 3}


def _numbered(first: int, names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


KINDS = _numbered(
    0,
    """Abs AbsBackward Add AvgPool AvgPoolBackward BatchNormTrainingBackward
    BatchNormForwardTraining BatchNormInference BiasAdd BiasAddBackward Clamp ClampBackward Concat
    Convolution ConvolutionBackwardData ConvolutionBackwardWeights ConvTranspose
    ConvTransposeBackwardData ConvTransposeBackwardWeights Dequantize Divide DynamicDequantize
    DynamicQuantize Elu EluBackward End Exp GELU GELUBackward HardSwish HardSwishBackward
    Interpolate InterpolateBackward LayerNorm LayerNormBackward LeakyReLU Log LogSoftmax
    LogSoftmaxBackward MatMul Maximum MaxPool MaxPoolBackward Minimum Mish MishBackward Multiply
    PReLU PReLUBackward Quantize Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReLU ReLUBackward Reorder Round Sigmoid SigmoidBackward SoftMax
    SoftMaxBackward SoftPlus SoftPlusBackward Sqrt SqrtBackward Square SquaredDifference
    StaticReshape StaticTranspose Subtract Tanh TanhBackward TypeCast Wildcard HardSigmoid
    HardSigmoidBackward Select Pow GroupNorm GenIndex GreaterEqual RMSNorm Dropout""",
)
# An older library crashes if it is given the number of a kind that it does not have.
KIND_SINCE = {
    "GroupNorm": (3, 6),
    "GenIndex": (3, 7),
    "GreaterEqual": (3, 7),
    "RMSNorm": (3, 11),
    "Dropout": (3, 12),
}
ATTRIBUTES = {
    **_numbered(0x01, "alpha beta epsilon max min momentum"),
    **_numbered(0x20, "scales"),
    **_numbered(0x30, "axis begin_norm_axis groups"),
    **_numbered(
        0x40,
        """axes dilations dst_shape kernel order output_padding pads_begin pads_end shape sizes
        src_shape strides weights_shape zps group_shape""",
    ),
    **_numbered(
        0x60,
        """exclude_pad keep_dims keep_stats per_channel_broadcast special_zero transpose_a
        transpose_b use_affine use_dst""",
    ),
    **_numbered(
        0x80,
        """auto_broadcast auto_pad coordinate_transformation_mode data_format mode qtype
        rounding_type weights_format accumulation_mode""",
    ),
}
