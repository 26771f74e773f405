mc_dropout:
  _target_: bmc.methods.mc_dropout.MCDropout
  passes: ${method.passes}
  rate: ${method.rate}
  placement: ${method.placement}
