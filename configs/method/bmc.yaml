bmc:
  _target_: bmc.methods.block_masking.BlockMasking
  mask: ${method.mask}
  hop: ${method.hop}
  fill: ${method.fill}
  alpha: ${method.alpha}
  sigma_scale: ${method.sigma_scale}
  budget: ${method.budget}
  tolerance: ${method.tolerance}
