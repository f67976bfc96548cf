"""`make bench`: qdeck beside its peers, and alone at scale. docs/performance.md describes the method."""

import warnings

warnings.filterwarnings("ignore", module="asyncssh")
