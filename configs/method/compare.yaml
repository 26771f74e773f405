# The paper's four methods, the field's baselines and ours, with every score that they can feed.
defaults:
  - all
  - tta
  - witnesses
  - _self_

every_score: true
