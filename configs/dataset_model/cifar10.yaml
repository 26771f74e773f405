# @package _global_
defaults:
  - /model: resnet20
