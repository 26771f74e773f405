#!/usr/bin/env bash
# Make everything in results/. It resumes where it stopped.
#
#   scripts/make_results.sh DATA_ROOT [STAGE...]
#
# DATA_ROOT holds cifar10/ and imagenet/. The stages are the functions below; with none named, all
# but `adopt` and `timings` run. Those that predict may run at the same time. RESNET20 may name a
# local copy of the published checkpoint, and LIMIT the most images to compute of each set.
set -euo pipefail
cd "$(dirname "$0")/.."
data_root=${1:?usage: scripts/make_results.sh DATA_ROOT [STAGE...]}
shift
work=outputs/results
stores="paper sweeps drift"

run() {
    bmc-run "data_root=$data_root" dataset.shift.source=generated dataset.ood.source=noise \
        report=false "limit=${LIMIT:-null}" "$@"
}
on_cifar10() { run dataset=cifar10 "model.weights=${RESNET20:-null}" "$@"; }
on_imagenet() { run dataset=imagenet dataset.count=900 "$@"; }
on_other_classes() {
    python scripts/other_classes.py "$data_root/imagenet/val" $work/other_classes
    on_cifar10 "$@" split=ood dataset.ood.source=folder dataset.ood.root=$work/other_classes
}
level3='dataset.shift.severities=[3]'
no_frost="dataset.shift.corruptions=[glass_blur,defocus_blur,zoom_blur,gaussian_blur,impulse_noise,\
shot_noise,speckle_noise,gaussian_noise,elastic_transform,pixelate,saturate,brightness,contrast,\
fog,spatter]"

# The paper's experiments, with Eq. 2 as printed and with σ × 10.
paper=(out=$work/paper 'method.sigma_scale=[1,10]')
cifar10() {
    on_cifar10 "${paper[@]}" method=compare dataset.shift.count=200 dataset.ood.count=1000
    on_other_classes "${paper[@]}" method=compare
}

train() {
    bmc-train dataset=cifar10 "data_root=$data_root" out=$work/resnet20_v1 epochs=24 \
        batch_size=128 learning_rate=0.003 'schedule=[[0.45,0.5],[0.65,0.2],[0.8,0.05],[0.92,0.01]]'
}

cifar10_v1() {
    local trained=("${paper[@]}" model=resnet20_v1 model.weights=$work/resnet20_v1/resnet20_v1.pt)
    on_cifar10 "${trained[@]}" dataset.shift.count=200 dataset.ood.count=1000 "$level3"
    on_other_classes "${trained[@]}"
}

imagenet() {
    on_imagenet "${paper[@]}" precision=bf16 emulate=true dataset.shift.count=100 \
        dataset.ood.count=200 "$level3" "$no_frost"
}

sweep() {
    on_cifar10 out=$work/sweeps method=bmc 'split=[clean,shift]' dataset.count=1000 \
        dataset.shift.count=100 "$level3" "$@"
}
sweep_mask() { sweep 'method.mask=[2,3,5,8]'; }
sweep_fill() { sweep 'method.fill=[grey,mean,blur]'; }

# 300 of the ImageNet images above, in float32: on the full grid, with a tolerance and a budget.
drift() {
    local images=(out=$work/drift method=bmc 'split=[clean,shift]' dataset.count=150
        dataset.shift.count=30 "$level3"
        'dataset.shift.corruptions=[gaussian_noise,defocus_blur,contrast,fog,elastic_transform]')
    on_imagenet "${images[@]}"
    on_imagenet "${images[@]}" method.tolerance=0.02
    on_imagenet "${images[@]}" method.budget=32
}

# The default confidence. It was chosen on the rest of the seeded order (1,000 and 200 images), under
# corruptions that are not among these.
held_out=(out=$work/confidence method=few_passes 'split=[clean,shift]')
confidence_cifar10() {
    on_cifar10 "${held_out[@]}" dataset.count=9000 dataset.shift.count=300 \
        'dataset.shift.severities=[3,5]'
    on_cifar10 "${held_out[@]}" split=ood
    on_other_classes "${held_out[@]}"
}
confidence_of() {  # a network, its clean images, and its images of each corruption
    run dataset=imagenet "${held_out[@]}" model=custom "model.name=$1" "dataset.count=$2" \
        "dataset.shift.count=$3" "$level3" "$no_frost" path=dense
}
confidence_resnet18() { confidence_of resnet18.tv_in1k 700 100; }
confidence_resnet50() { confidence_of resnet50.tv_in1k 700 60; }
confidence_vit() { confidence_of vit_tiny_patch16_224.augreg_in21k_ft_in1k 700 100; }
confidence_vgg() { confidence_of vgg16.tv_in1k 700 30; }

# Start from the published predictions, and compute only what they lack.
adopt() {
    for store in $stores; do
        mkdir -p $work/$store
        cp -rn results/$store/predictions $work/$store
    done
}

# Without times, since stages that share a machine slow each other down.
publish() {
    for store in $stores; do
        rm -rf results/$store
        python scripts/compact_store.py $work/$store results/$store --bits 8 --without-times
    done
    cp $work/resnet20_v1/resnet20_v1.json results/training.json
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
    python scripts/comparison_picture.py results/paper/report/summary.csv docs/comparison.png
    python scripts/drift.py results/drift results/paper --out results/speed/drift.csv
}

# Run it alone, on a quiet machine. PHOTOS is a folder of full-size JPEG files, and ONNX_PYTHON a
# Python that has onnxruntime.
timings() {
    local grid=(python scripts/benchmark.py --device cpu --photos "${PHOTOS:?}"
        --onnx-python "${ONNX_PYTHON:?}" --out $work/speed/cpu.csv)
    local methods=(python scripts/benchmark_methods.py "$data_root/imagenet"
        --out $work/speed/methods.csv)
    rm -rf $work/speed && mkdir -p $work/speed
    "${grid[@]}" resnet18.tv_in1k resnet50.tv_in1k --positions 49
    "${grid[@]}" "resnet20${RESNET20:+=$RESNET20}" --images 4
    "${grid[@]}" vgg16.tv_in1k --positions 16
    "${grid[@]}" densenet121.tv_in1k mobilenet{v2_100,v3_large_100}.ra_in1k \
        {resnext50_32x4d,efficientnet_b0,regnety_008,convnext_tiny}=random \
        {vit_small_patch16_224,swin_tiny_patch4_window7_224}=random \
        --skip captum dense --positions 48
    "${methods[@]}" bmc:tolerance=0.02 --count 300 --rounds 6
    "${methods[@]}" mc_dropout --count 80 --rounds 2
    "${methods[@]}" mc_dropout --network vgg16.tv_in1k --plain-batch 16 --count 20 --rounds 2
    "${methods[@]}" mc_dropout:placement=every_layer --count 6 --rounds 2
    python scripts/benchmark_score.py "$PHOTOS" --out $work/speed/score.csv
    cp $work/speed/*.csv results/speed
}

all="cifar10 train cifar10_v1 imagenet sweep_mask sweep_fill drift publish analyse
confidence_cifar10 confidence_resnet18 confidence_resnet50 confidence_vit confidence_vgg
publish_confidence"
for stage in ${*:-$all}; do
    "$stage"
done
