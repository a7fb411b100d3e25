import os

from benchmarks.cluster.nodes import ON_LOOPBACK

# Before any test imports Ray.
os.environ.update(ON_LOOPBACK)
