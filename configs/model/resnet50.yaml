# torchvision's ResNet-50 IMAGENET1K_V1, as timm publishes it.
_target_: bmc.models.loading.load_classifier
name: resnet50.tv_in1k
weights: null  # a local checkpoint; null: downloaded
input_size: null  # null: 224, cropped from 256
