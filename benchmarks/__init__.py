"""`make bench`: qdeck beside its peers, and alone at scale. docs/performance.md describes the method."""
