"""Every random draw of a run, as a function of the seed, an identity and a purpose alone."""

import hashlib
import json

import numpy as np


def generator(seed: int, identity: str, purpose: str) -> np.random.Generator:
    """A counter-based generator, so that order, batch size and workers cannot matter."""
    name = json.dumps([int(seed), identity, purpose]).encode()
    key = int.from_bytes(hashlib.sha256(name).digest()[:16], "little")
    return np.random.Generator(np.random.Philox(key=key))
