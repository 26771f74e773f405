# The paper's CIFAR-10 ResNet-20 V1.
_target_: bmc.models.loading.load_classifier
name: resnet20_v1
weights: null  # a local checkpoint; null: the one that `bmc-train dataset=cifar10` made
input_size: null  # null: 32
