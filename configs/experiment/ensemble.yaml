# @package _global_
# Experiment V. It shares its predictions with experiment IV, so the second of them is free.
defaults:
  - override /dataset: places365

preset: ensemble
