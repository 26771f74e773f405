# The settings of bmc-run; docs/configuration.md explains them.
defaults:
  - _self_
  - dataset: digits
  - dataset_model: ${dataset} # the dataset's usual model, unless model=... names another
  - method: all
  - experiment: null
  - override hydra/job_logging: warnings

# Each method reads those that concern it. A list runs every value on the same decoded images.
method:
  mask: ${dataset.mask}
  hop: ${dataset.hop}
  fill: noise
  alpha: 0.5
  sigma_scale: 1
  budget: null
  tolerance: null
  passes: 128
  rate: 0.1
  placement: auto
  views: 6
  flip: ${oc.select:dataset.flip,null} # null: each method decides
  ensemble: false
  every_score: false

scores: [] # more to report, besides each method's own

split: all
limit: null
skip: 0
seed: 0
sample_seed: 0

device: auto
devices: null
precision: fp32
emulate: false # true allows a half precision that the device lacks
path: auto # the engine's: sparse, dense or plain
batch_size: null
workers: null
shards: 1
shard: 0

data_root: data
out: outputs
check: false
report: true
bins: 15
preset: null # set by experiment=...; stored with the results

hydra:
  run:
    dir: ${out}/logs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${out}/logs/${now:%Y-%m-%d_%H-%M-%S_%f}
  hydra_logging: # in force when a sweep builds its report, whose PDFs would log every font table
    loggers:
      fontTools:
        level: WARNING
