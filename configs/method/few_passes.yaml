# Our confidence, and the baselines that cost as little.
defaults:
  - vanilla
  - tta
  - witnesses
