# @package _global_
defaults:
  - /model: vgg16_places365
