"""The background process that polls clusters and acts on them, and its light client."""
