"""The module paths that stored pickles name. They never move or change."""
