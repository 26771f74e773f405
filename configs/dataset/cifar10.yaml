# Experiment I: CIFAR-10's test split, CIFAR-10-C and SVHN.
_target_: bmc.data.cifar10.Cifar10
name: cifar10
root: ${data_root}/cifar10
data_root: ${data_root}
count: 10000
mask: 3
hop: 1

shift:
  source: released  # or generated
  root: ${data_root}/cifar10-c
  corruptions: [glass_blur, defocus_blur, zoom_blur, gaussian_blur, impulse_noise, shot_noise,
    speckle_noise, gaussian_noise, elastic_transform, pixelate, saturate, brightness, contrast,
    fog, spatter, frost]
  severities: [1, 2, 3, 4, 5]
  count: 1000  # per corruption and severity

ood:
  source: svhn  # noise | svhn | folder
  root: null  # the folder, or SVHN's if not under data_root
  count: null  # all 26,032 of SVHN, or 1,000 of noise
