tta:
  _target_: bmc.methods.tta.TTA
  views: ${method.views}
  flip: ${method.flip}
