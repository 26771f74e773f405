# @package _global_
# Experiment I. `bmc-train dataset=cifar10` makes the weights.
defaults:
  - override /dataset: cifar10
  - override /model: resnet20_v1

preset: cifar10
method:
  placement: [auto, every_layer] # the paper does not say where its dropout went
