# Experiment II: ImageNet's validation split, ImageNet-C and noise.
_target_: bmc.data.imagenet.ImageNet
name: imagenet
root: ${data_root}/imagenet
data_root: ${data_root}
count: 10000
mask: 20
hop: 10

shift:
  source: released  # or generated
  root: ${data_root}/imagenet-c
  corruptions: [glass_blur, defocus_blur, zoom_blur, gaussian_blur, impulse_noise, shot_noise,
    speckle_noise, gaussian_noise, elastic_transform, pixelate, saturate, brightness, contrast,
    fog, spatter, frost]
  severities: [1, 2, 3, 4, 5]
  count: 400  # per corruption and severity

ood:
  source: noise  # noise | svhn | folder
  root: null  # the folder, or SVHN's if not under data_root
  count: 1000
