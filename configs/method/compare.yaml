# The paper's four methods and the field's baselines, with every score that they can feed.
defaults:
  - all
  - tta
  - _self_

every_score: true
