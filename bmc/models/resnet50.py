"""torchvision's ResNet-50, optionally with dropout where Ovadia et al. trained with it."""

from torch import nn


def resnet50(classes: int, dropout: float = 0.0) -> nn.Module:
    from torchvision import models

    network = models.resnet50(num_classes=classes)
    if dropout:
        for block in list(network.modules()):
            if isinstance(block, models.resnet.Bottleneck):
                for name in ("conv1", "conv2", "conv3"):
                    setattr(block, name, nn.Sequential(nn.Dropout(dropout), getattr(block, name)))
                if block.downsample is not None:
                    block.bn3 = nn.Sequential(block.bn3, nn.Dropout(dropout))
        network.fc = nn.Sequential(nn.Dropout(dropout), network.fc)
    return network
