# @package _global_
# Experiment IV.
defaults:
  - override /dataset: places365

preset: places365
