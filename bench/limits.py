"""Sizes past which input is refused at once."""

MAX_CELLS = 20_000
MAX_WORKERS = 256
MAX_N = 5_000
MAX_CANDIDATES = 20_000
MAX_IMAGE_VALUES = 3 * 256 * 256  # of a grid's dataset
MAX_AUDIT_IMAGE_VALUES = 3 * 600 * 600
MAX_DATASET_BYTES = 4 * 2**30
MAX_STREAMED_BYTES = 64 * 2**30  # of an audit's images, which wait in a temporary file
MAX_FILES = 2_000_000  # in a folder, an archive or a table of images
MAX_FILE_BYTES = 2**30  # of one image or table, or of one file in an archive
MAX_AUDIT_PARAMETERS = 350_000_000  # a ViT-L has about 305 million
MAX_CHECKPOINT_BYTES = 8 * 2**30  # that many parameters, with an average of them and Adam's state
MIN_IMAGE_SIDE = 11  # SSIM's Gaussian window at σ = 1.5
