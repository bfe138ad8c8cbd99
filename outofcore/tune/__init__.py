"""Hardware discovery and Blk-Tune."""
