"""Grid geometry, stores, the cache and counters."""
