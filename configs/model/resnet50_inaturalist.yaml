# ResNet-50 for iNaturalist's 14 super-categories.
_target_: bmc.models.loading.load_classifier
name: resnet50_inaturalist
weights: null  # a local checkpoint; null: the one that `bmc-train dataset=inaturalist` made
input_size: null  # null: 224, cropped from 256
