# CSAIL's Places365 VGG-16, from its Caffe file.
_target_: bmc.models.loading.load_classifier
name: vgg16_places365
weights: null  # a local checkpoint; null: downloaded
input_size: null  # null: 224, cropped from 256; 256 gives the paper's 625 positions
