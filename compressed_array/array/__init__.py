"""The array classes, their views, creation and the tuned kernel calls."""
