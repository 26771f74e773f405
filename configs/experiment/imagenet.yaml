# @package _global_
# Experiment II.
defaults:
  - override /dataset: imagenet

preset: imagenet
method:
  placement: [auto, every_layer] # the paper does not say where its dropout went
