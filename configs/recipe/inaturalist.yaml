# @package _global_
# ResNet-50 from scratch, with torchvision's classic recipe: a tenth of the rate at each third.
epochs: 50
batch_size: 80
learning_rate: 0.1
schedule: [[0.33333, 0.1], [0.66666, 0.01]] # [share of the run, factor]
optimizer: sgd
momentum: 0.9
weight_decay: 0.0001
decayed: all
cuda_graph: false
