# The offline demo: scikit-learn's digits at 32×32, about 1,000 images in all.
_target_: bmc.data.digits.Digits
name: digits
data_root: ${data_root}
count: 300
mask: 3
hop: 1
flip: false  # a mirrored digit is no longer that digit

shift:
  source: generated
  # Blur for the paper's figure, and the four types that cost these bold digits most accuracy.
  corruptions: [gaussian_blur, brightness, contrast, fog, frost]
  severities: [1, 3, 5]
  count: 40  # per corruption and severity

ood:
  source: noise  # noise | svhn | folder
  root: null  # the folder, or SVHN's if not under data_root
  count: 100
