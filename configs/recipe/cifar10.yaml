# @package _global_
# ResNet-20 V1, with Ovadia et al.'s schedule: drops after 80, 120, 160 and 180 of 200 epochs.
epochs: 200
batch_size: 7
learning_rate: 0.000717
schedule: [[0.4, 0.1], [0.6, 0.01], [0.8, 0.001], [0.9, 0.0005]] # [share of the run, factor]
optimizer: adam
momentum: 0.9
weight_decay: 0.0002 # the gradient of Keras's L2 penalty of 1e-4
decayed: convolutions
cuda_graph: true # on one GPU; so small a network would mostly wait for kernel launches
