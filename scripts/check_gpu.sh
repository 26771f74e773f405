#!/usr/bin/env bash
# Run the GPU tests and the benchmark on this machine's first GPU. It downloads nothing: the
# benchmark's networks have random weights, which take as long as trained ones.
#
#   scripts/check_gpu.sh [FOLDER]     FOLDER gets tests.log and gpu.csv (default outputs/gpu)
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:-outputs/gpu}
mkdir -p "$out"
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

# Without a GPU every test would be skipped, and so pass.
python -c 'from bmc import runtime; print(runtime.device_name(runtime.resolve_device("cuda")))' || exit

failed=0
python -m pytest -m gpu -q --tb=short tests/{engine,methods,runner,training} |
    tee "$out/tests.log" || failed=1
python scripts/benchmark.py {resnet50,vgg16,resnet18,resnet20}=random --device cuda --images 16 \
    --precisions fp32 fp16 --skip captum dense --out "$out/gpu.csv" || failed=1
exit $failed
