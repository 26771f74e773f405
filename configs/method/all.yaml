defaults:
  - vanilla
  - ensemble
