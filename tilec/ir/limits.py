"""Input past these limits is refused before it can exhaust time or memory."""

MAX_NODES = 100_000
MAX_RANK = 12
MAX_NESTING = 16
MAX_TENSOR_BYTES = 2**31 - 1
MAX_FOLDED_ELEMENTS = 2**28
MAX_TILES = 2**18  # In one layer.
