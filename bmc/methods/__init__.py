"""The four methods. Each takes a batch of pixels and returns a `bmc.Prediction`."""
