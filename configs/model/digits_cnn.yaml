# The demo's small CNN.
_target_: bmc.models.loading.load_classifier
name: digits_cnn
weights: null  # a local checkpoint; null: trained on first use, and cached
input_size: null  # null: 32
