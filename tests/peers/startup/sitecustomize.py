"""Python runs this before a peer or a client. Collecting garbage during their imports would be a fifth of a start."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
