# CSAIL's Places365 ResNet-50.
_target_: bmc.models.loading.load_classifier
name: resnet50_places365
weights: null  # a local checkpoint; null: downloaded
input_size: null  # null: 224, cropped from 256
