#!/usr/bin/env bash
# Compute the predictions in results/ and build their reports. It resumes where it stopped.
#
#   scripts/make_results.sh DATA_ROOT [cifar10] [imagenet] [publish]
#
# DATA_ROOT holds cifar10/ and imagenet/. With no stage named, all three run. The two datasets may
# run at the same time. RESNET20 may name a local copy of the published checkpoint.
set -euo pipefail
cd "$(dirname "$0")/.."
data_root=${1:?usage: scripts/make_results.sh DATA_ROOT [cifar10] [imagenet] [publish]}
shift
stages=${*:-cifar10 imagenet publish}
work=outputs/results

run() {
    bmc-run "data_root=$data_root" dataset.shift.source=generated dataset.ood.source=noise \
        report=false "${dataset[@]}" "$@"
}

# The images on which the scores of docs/scores.md were chosen and fitted: the end of the seeded
# order, under the three corruptions that the paper leaves out.
development() {
    run out=$work/development method=bmc 'split=[clean,shift]' "$@" \
        'dataset.shift.corruptions=[motion_blur,snow,jpeg_compression]'
    run out=$work/development method=vanilla 'split=[clean,shift]' "$@" \
        'dataset.shift.corruptions=[motion_blur,snow,jpeg_compression]'
}

if [[ $stages == *cifar10* ]]; then
    dataset=(dataset=cifar10 "model.weights=${RESNET20:-null}")
    run out=$work/paper dataset.shift.count=200 dataset.ood.count=1000 \
        'method.placement=[auto,every_layer]'
    development skip=8000 dataset.shift.count=400
    run out=$work/masks method=bmc 'method.mask=[2,3,4,6]' dataset.count=2000 dataset.ood.count=200 \
        dataset.shift.count=200 'dataset.shift.severities=[3]'
fi

if [[ $stages == *imagenet* ]]; then
    dataset=(dataset=imagenet)
    level3=('dataset.shift.severities=[3]' "dataset.shift.corruptions=[glass_blur,defocus_blur,\
zoom_blur,gaussian_blur,impulse_noise,shot_noise,speckle_noise,gaussian_noise,elastic_transform,\
pixelate,saturate,brightness,contrast,fog,spatter]")
    run out=$work/paper dataset.count=900 dataset.shift.count=200 dataset.ood.count=200 \
        "${level3[@]}"
    development skip=500 dataset.count=900 dataset.shift.count=100
    run out=$work/masks method=bmc 'method.mask=[10,20,40]' 'split=[clean,shift]' dataset.count=300 \
        dataset.shift.count=100 'dataset.shift.severities=[3]' \
        'dataset.shift.corruptions=[gaussian_blur,gaussian_noise,contrast]'
fi

if [[ $stages == *publish* ]]; then
    for store in paper development masks; do
        rm -rf "results/$store"
        python scripts/compact_store.py $work/$store results/$store --bits 8
    done
    bmc-report results/paper
    bmc-report results/masks
fi
