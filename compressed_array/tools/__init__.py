"""The command line, the advisor and the demo."""
