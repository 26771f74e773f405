members:
  bmc:
    _target_: bmc.methods.block_masking.BlockMasking
    mask: ${method.mask}
    hop: ${method.hop}
    alpha: ${method.alpha}
    budget: ${method.budget}
    tolerance: ${method.tolerance}
