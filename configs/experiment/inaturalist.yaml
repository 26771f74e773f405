# @package _global_
# Experiment III. `bmc-train dataset=inaturalist` makes the weights.
defaults:
  - override /dataset: inaturalist

preset: inaturalist
method:
  placement: [auto, every_layer] # the paper does not say where its dropout went
