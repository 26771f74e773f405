# The settings of bmc-train; see docs/paper.md.
defaults:
  - _self_
  - dataset: cifar10
  - recipe: ${dataset}
  - override hydra/job_logging: none

dropout: 0.0 # the rate before every layer but the first; 0 trains without
seed: 0
input_size: null # null: the model's own

data_root: data
out: null # the checkpoint's folder; null: the one where bmc-run looks
overwrite: false # true: replace a run there that has other settings
checkpoint_seconds: 20

device: auto
precision: auto # fp32 on a CPU; on a GPU bf16, or fp16 where that is missing
emulate: false # true allows a half precision that the device lacks
workers: null # image decoders a process; null: its share of the cores

# The checkpoint and its record are all that a run writes.
hydra:
  output_subdir: null
  run:
    dir: .
