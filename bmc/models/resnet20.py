"""Two CIFAR-10 ResNet-20s: the one with published weights, and the paper's V1."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

_WIDTHS = (16, 32, 64)


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.added_channels = width - inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, stride=width // inputs, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(functional.relu(self.bn1(self.conv1(x)))))
        if side := self.added_channels // 2:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, side, side))
        return functional.relu(residual + x)


class ResNet20(nn.Module):
    """He et al.'s network with parameter-free shortcuts, named as in Idelbayev's checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(inputs, width), _Block(width, width), _Block(width, width))
            for inputs, width in zip((16, 16, 32), _WIDTHS, strict=True)
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.relu(self.bn1(self.conv1(x)))
        x = self.layer3(self.layer2(self.layer1(x)))
        return self.linear(functional.adaptive_avg_pool2d(x, 1).flatten(1))


def _dropout(rate: float) -> nn.Module:
    return nn.Dropout(rate) if rate else nn.Identity()


class _KerasConv(nn.Module):
    """Dropout, a biased convolution with TensorFlow's `same` padding, then BatchNorm."""

    def __init__(
        self, inputs: int, width: int, kernel: int, stride: int, dropout: float, norm: bool = True
    ) -> None:
        super().__init__()
        # On an even side, `same` at stride 2 pads below and to the right only.
        self.lopsided = stride == 2 and kernel == 3
        self.dropout = _dropout(dropout)
        self.conv = nn.Conv2d(inputs, width, kernel, stride, 0 if self.lopsided else kernel // 2)
        self.norm = nn.BatchNorm2d(width, eps=1e-3, momentum=0.01) if norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(x)
        if self.lopsided:
            x = functional.pad(x, (x.shape[-1] % 2, 1, x.shape[-2] % 2, 1))
        return self.norm(self.conv(x))


class _BlockV1(nn.Module):
    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        stride = width // inputs
        self.first = _KerasConv(inputs, width, 3, stride, dropout)
        self.second = _KerasConv(width, width, 3, 1, dropout)
        self.shortcut = (
            _KerasConv(inputs, width, 1, 2, dropout, norm=False) if stride == 2 else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.second(functional.relu(self.first(x))) + self.shortcut(x))


class ResNet20V1(nn.Module):
    """Ovadia et al.'s Keras network. `dropout` goes before every layer but the first."""

    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__()
        self.stem = _KerasConv(3, 16, 3, 1, dropout=0.0)
        widths = pairwise([16, *(width for width in _WIDTHS for _ in range(3))])
        self.blocks = nn.Sequential(*(_BlockV1(inputs, width, dropout) for inputs, width in widths))
        self.dropout = _dropout(dropout)
        self.linear = nn.Linear(64, 10)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(functional.relu(self.stem(x)))
        return self.linear(self.dropout(functional.adaptive_avg_pool2d(x, 1).flatten(1)))
