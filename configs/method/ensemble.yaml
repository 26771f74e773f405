# Derived from these two, with no passes of its own.
defaults:
  - mc_dropout
  - bmc
  - _self_

ensemble: true
