vanilla:
  _target_: bmc.methods.vanilla.Vanilla
