"""The shared records, and all that qdeck keeps on disk."""
