witnesses:
  _target_: bmc.methods.witnesses.Witnesses
  flip: ${method.flip}
