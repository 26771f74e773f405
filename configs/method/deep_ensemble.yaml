# @package _global_
method:
  members: ???
  deep_ensemble:
    _target_: bmc.methods.deep_ensemble.DeepEnsemble
    members: ["${method.members}"] # one list, and not several values to run in turn

model:
  weights: ${method.members.0}
