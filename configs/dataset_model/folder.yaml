# @package _global_
defaults:
  - /model: custom
