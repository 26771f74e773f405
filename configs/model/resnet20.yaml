# Idelbayev's published CIFAR-10 ResNet-20.
_target_: bmc.models.loading.load_classifier
name: resnet20
weights: null  # a local checkpoint; null: downloaded
input_size: null  # null: 32
