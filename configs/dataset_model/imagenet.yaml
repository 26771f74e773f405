# @package _global_
defaults:
  - /model: resnet50
