"""Logits of masked variants, fast. `forward.MaskedForward` is the way in."""
