"""Direct I/O, the file format, hardware discovery and Blk-Tune."""
