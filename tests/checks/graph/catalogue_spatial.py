"""The entries for convolution, pooling and interpolation."""

from tests.checks.graph.entry import IMAGE, NCX, NXC, F, add, gradients, on_nxc, torch


def window(strides=(2, 1), begin=(1, 0), end=(1, 0), **more):
    return {"strides": list(strides), "pads_begin": list(begin), "pads_end": list(end), **more}


def conv(x, w, b=None):
    return F.conv2d(x, w, b, (2, 1), (1, 0), (1, 2), 2)


def deconv(x, w, b=None, extra=0):
    return F.conv_transpose2d(x, w, b, (2, 1), (1, 0), extra, 2, (1, 2))


CONV = window(dilations=[1, 2], groups=2)
OIX, IOX = (CONV | NCX | {"weights_format": name} for name in ("OIX", "IOX"))
W, Y, WT, YT = [4, 3, 3, 2], [2, 4, 5, 6], [6, 2, 3, 2], [2, 4, 17, 10]
add("Convolution NCX", [IMAGE, W, [4]], conv, **OIX)
add("Convolution", [NXC, [3, 2, 3, 4]], on_nxc(lambda x, w: conv(x, w.permute(3, 2, 0, 1))), **CONV)
for auto_pad, pads in {"SAME_UPPER": (1, 2), "SAME_LOWER": (2, 1), "VALID": (0, 0)}.items():
    add(
        f"Convolution {auto_pad}",
        [[2, 3, 9], [4, 3, 4]],
        lambda x, w, pads=pads: F.conv1d(F.pad(x, pads), w, stride=2),
        **window([2], [5], [5], dilations=[1], weights_format="OIX", auto_pad=auto_pad, **NCX),
    )
add(
    "Convolution 3d",
    [[1, 2, 4, 5, 6], [3, 2, 2, 2, 2]],
    lambda x, w: F.conv3d(F.pad(x, (0, 1, 1, 0, 0, 0)), w),
    **window([1] * 3, [0, 1, 0], [0, 0, 1], dilations=[1] * 3, weights_format="OIX", **NCX),
)
add(
    "ConvolutionBackwardData",
    [Y, W],
    lambda dy, w: gradients(conv, dy, torch.zeros(IMAGE), w)[0],
    dst_shape=IMAGE,
    **OIX,
)
add(
    "ConvolutionBackwardWeights",
    [IMAGE, Y],
    lambda x, dy: gradients(conv, dy, x, torch.zeros(W))[1],
    weights_shape=W,
    **OIX,
)
add(
    "ConvolutionBackwardWeights XIO",
    [NXC, [2, 5, 6, 4]],
    lambda x, dy: gradients(on_nxc(conv), dy, x, torch.zeros(W))[1].permute(2, 3, 1, 0),
    weights_shape=[3, 2, 3, 4],
    **CONV,
)
add(
    "ConvTranspose NCX",
    [IMAGE, WT, [4]],
    lambda *a: deconv(*a, (1, 0)),
    output_padding=[1, 0],
    **IOX,
)
add(
    "ConvTranspose",
    [NXC, [3, 2, 2, 6]],
    on_nxc(lambda x, w: deconv(x, w.permute(3, 2, 0, 1))),
    **CONV,
)
add(
    "ConvTransposeBackwardData",
    [YT, WT],
    lambda dy, w: gradients(deconv, dy, torch.zeros(IMAGE), w)[0],
    **IOX,
)
add(
    "ConvTransposeBackwardWeights",
    [IMAGE, YT],
    lambda x, dy: gradients(deconv, dy, x, torch.zeros(WT))[1],
    weights_shape=WT,
    **IOX,
)


def max_pool(x, ceil=False):
    return F.max_pool2d(x, (3, 2), (2, 1), (1, 0), (1, 2), ceil)


def avg_pool(x, count_padding=True):
    return F.avg_pool2d(x, (3, 2), (2, 1), (1, 0), count_include_pad=count_padding)


MAX, AVG = window(kernel=[3, 2], dilations=[1, 2]), window(kernel=[3, 2])
add("MaxPool", [NXC], on_nxc(max_pool), **MAX)
add(
    "MaxPool ceil", [[2, 6, 10, 8]], lambda x: max_pool(x, True), rounding_type="ceil", **MAX, **NCX
)
add(
    "MaxPoolBackward", [IMAGE, [2, 6, 5, 6]], lambda x, dy: gradients(max_pool, dy, x), **MAX, **NCX
)
add("AvgPool", [NXC], on_nxc(avg_pool), exclude_pad=False, **AVG)
add("AvgPool exclude", [IMAGE], lambda x: avg_pool(x, False), exclude_pad=True, **AVG, **NCX)
add(
    "AvgPool ceil",
    [IMAGE],
    lambda x: F.avg_pool2d(x, 2, ceil_mode=True),
    **window((2, 2), (0, 0), (0, 0), kernel=[2, 2], exclude_pad=False, rounding_type="ceil", **NCX),
)
add(
    "AvgPoolBackward",
    [[2, 5, 7, 6]],
    lambda dy: gradients(on_nxc(avg_pool), dy, torch.zeros(NXC)),
    exclude_pad=False,
    src_shape=NXC,
    **AVG,
)

for label, mode, corners in [
    ("nearest", "nearest-exact", None),
    ("bilinear", "bilinear", False),
    ("linear", "bilinear", True),
]:
    attrs = {
        "mode": label,
        "coordinate_transformation_mode": "align_corners" if corners else "half_pixel",
    }
    label = "align_corners" if corners else label

    def resize(x, mode=mode, corners=corners):
        return F.interpolate(x, (27, 5), mode=mode, align_corners=corners)

    add(f"Interpolate {label}", [NXC], on_nxc(resize), sizes=[27, 5], **attrs)
    add(
        f"InterpolateBackward {label}",
        [IMAGE, [2, 6, 27, 5]],
        lambda x, dy, f=resize: gradients(f, dy, x),
        sizes=[27, 5],
        **attrs,
        **NCX,
    )
add(
    "Interpolate scales",
    [[2, 3, 7]],
    lambda x: F.interpolate(x, 17, mode="linear"),
    mode="linear",
    scales=[2.5],
    **NCX,
)
