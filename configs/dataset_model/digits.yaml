# @package _global_
defaults:
  - /model: digits_cnn
