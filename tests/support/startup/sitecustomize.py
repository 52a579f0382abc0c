"""Every Python that a test starts runs this first. Most do little but import, and a fifth of that is collecting."""

import gc

gc.set_threshold(50_000)
