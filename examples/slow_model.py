"""A small PyTorch model that is slower than it need be, to try `run` and `optimize` on."""

from collections import OrderedDict

import torch
from torch import nn


def block(inputs, outputs):
    """Returns a depthwise-separable block, as in MobileNet."""
    return nn.Sequential(
        OrderedDict(
            depthwise=nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs),
            mix=nn.Conv2d(inputs, outputs, 1),
            relu=nn.ReLU(inplace=True),
        )
    )


torch.manual_seed(0)
torch.set_num_threads(1)  # one thread keeps the timings steady on a busy machine
layers = OrderedDict(stem=block(16, 32), body=block(32, 32), head=block(32, 16))
model = nn.Sequential(layers).eval()
images = torch.randn(16, 16, 48, 48)

with torch.no_grad():
    for _ in range(30):
        model(images)
