#!/usr/bin/env bash
# Runs the paper's five experiments into one store, then writes the report.
# Arguments go to bmc-run, as in: scripts/run_paper.sh data_root=/data devices=all out=paper
set -euo pipefail

experiments=experiment=cifar10,imagenet,inaturalist,places365,ensemble

# Whatever is missing is listed now, and not hours into the run.
bmc-run -m "$experiments" "$@" check=true
bmc-run -m "$experiments" "$@"
