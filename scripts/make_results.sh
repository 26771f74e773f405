#!/usr/bin/env bash
# Compute the predictions in results/ and build their reports. It resumes where it stopped.
#
#   scripts/make_results.sh DATA_ROOT [STAGE...]
#
# DATA_ROOT holds cifar10/ and imagenet/. The stages are the functions below; with none named, all
# but `adopt` run. Those that predict may run at the same time. RESNET20 may name a local copy of
# the published checkpoint, and LIMIT the most images to compute of each set.
set -euo pipefail
cd "$(dirname "$0")/.."
data_root=${1:?usage: scripts/make_results.sh DATA_ROOT [STAGE...]}
shift
work=outputs/results
stores="paper sweeps drift"

run() {
    bmc-run "data_root=$data_root" dataset.shift.source=generated dataset.ood.source=noise \
        precision=bf16 report=false "limit=${LIMIT:-null}" "$@"
}
on_cifar10() { run dataset=cifar10 "model.weights=${RESNET20:-null}" "$@"; }
on_imagenet() { run dataset=imagenet dataset.count=900 "$@"; }
level3='dataset.shift.severities=[3]'
no_frost="dataset.shift.corruptions=[glass_blur,defocus_blur,zoom_blur,gaussian_blur,impulse_noise,\
shot_noise,speckle_noise,gaussian_noise,elastic_transform,pixelate,saturate,brightness,contrast,\
fog,spatter]"

cifar10() {
    on_cifar10 out=$work/paper dataset.shift.count=200 dataset.ood.count=1000
}

imagenet() {
    on_imagenet out=$work/paper dataset.shift.count=100 dataset.ood.count=200 "$level3" "$no_frost"
}

# The default confidence. It was chosen on the rest of the seeded order (1,000 and 200 images), under
# corruptions that are not among these.
held_out=(out=$work/confidence method=few_passes precision=fp32 'split=[clean,shift]')
confidence_cifar10() {
    on_cifar10 "${held_out[@]}" dataset.count=9000 dataset.shift.count=300 \
        'dataset.shift.severities=[3,5]'
    python scripts/other_classes.py "$data_root/imagenet/val" $work/other_classes
    on_cifar10 "${held_out[@]}" split=ood
    on_cifar10 "${held_out[@]}" split=ood dataset.ood.source=folder \
        dataset.ood.root=$work/other_classes
}
confidence_of() {  # a network, its clean images, and its images of each corruption
    run dataset=imagenet "${held_out[@]}" model=custom "model.name=$1" "dataset.count=$2" \
        "dataset.shift.count=$3" "$level3" "$no_frost" path=dense
}
confidence_resnet18() { confidence_of resnet18.tv_in1k 700 100; }
confidence_resnet50() { confidence_of resnet50.tv_in1k 700 60; }
confidence_vit() { confidence_of vit_tiny_patch16_224.augreg_in21k_ft_in1k 700 100; }
confidence_vgg() { confidence_of vgg16.tv_in1k 700 30; }

sweeps() {
    on_cifar10 out=$work/sweeps method=bmc 'method.mask=[2,3,5]' \
        'split=[clean,shift]' dataset.count=500 dataset.shift.count=100 "$level3" \
        'dataset.shift.corruptions=[gaussian_blur,gaussian_noise,contrast,fog,pixelate]'
}

# 300 of the ImageNet images above, in float32: on the full grid, with a tolerance and a budget.
drift() {
    local images=(out=$work/drift method=bmc precision=fp32 'split=[clean,shift]' dataset.count=150
        dataset.shift.count=30 "$level3"
        'dataset.shift.corruptions=[gaussian_noise,defocus_blur,contrast,fog,elastic_transform]')
    on_imagenet "${images[@]}"
    on_imagenet "${images[@]}" method.tolerance=0.02
    on_imagenet "${images[@]}" method.budget=32
}

# Start from the published predictions, and compute only what they lack.
adopt() {
    for store in $stores; do
        mkdir -p $work/$store
        cp -rn results/$store/predictions $work/$store
    done
}

publish() {
    for store in $stores; do
        rm -rf results/$store
        python scripts/compact_store.py $work/$store results/$store --bits 8
    done
}

# Only its tables, since the predictions of four 1,000-class networks would triple the repository.
publish_confidence() {
    bmc-report $work/confidence --scores temperature
    mkdir -p results/confidence
    cp $work/confidence/report/{summary,differences}.csv results/confidence
    python scripts/check_guarantees.py $work/confidence --where dataset=cifar10 \
        --out results/confidence/guarantees.csv
}

# From results/ alone: this stage needs no data or weights.
analyse() {
    bmc-report results/paper
    bmc-report results/sweeps
    python scripts/drift.py results/drift results/paper --out results/speed/drift.csv
}

all="cifar10 imagenet sweeps drift publish analyse confidence_cifar10 confidence_resnet18
confidence_resnet50 confidence_vit confidence_vgg publish_confidence"
for stage in ${*:-$all}; do
    "$stage"
done
