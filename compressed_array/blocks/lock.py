"""The lock over all caches and block tables.

There is only one because a miss in one array evicts from another. Sweeps decode and encode
outside it. It is held across a fork, so that a child never inherits a half-made change.
"""

import os
import threading

LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )
