"""Sizes past which input is refused at once."""

MAX_CELLS = 20_000
MAX_WORKERS = 256
MAX_N = 5_000
MAX_CANDIDATES = 20_000
MAX_IMAGE_VALUES = 3 * 256 * 256
MAX_DATASET_BYTES = 4 * 2**30
MAX_STREAMED_BYTES = 64 * 2**30  # of an audit's images, which wait in a temporary file
MAX_AUDIT_PARAMETERS = 100_000_000
MAX_CHECKPOINT_BYTES = 4 * 2**30  # that many parameters in double precision, with Adam's state
MIN_IMAGE_SIDE = 11  # SSIM's Gaussian window at σ = 1.5
