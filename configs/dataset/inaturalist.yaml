# Experiment III: iNaturalist 2018's validation split, by super-category.
_target_: bmc.data.inaturalist.INaturalist
name: inaturalist
root: ${data_root}/inaturalist
data_root: ${data_root}
count: 5000
mask: 20
hop: 10

shift:
  source: generated
  corruptions: [glass_blur, defocus_blur, zoom_blur, gaussian_blur, impulse_noise, shot_noise,
    speckle_noise, gaussian_noise, elastic_transform, pixelate, saturate, brightness, contrast,
    fog, spatter]
  severities: [3]
  count: 1000  # per corruption and severity

ood:
  source: noise  # noise | svhn | folder
  root: null  # the folder, or SVHN's if not under data_root
  count: 1000
