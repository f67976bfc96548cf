"""Azure Batch: pools, jobs and a file share, through the Azure SDKs."""

from qdeck_backends.azure_batch.backend import AzureBatchBackend

__all__ = ["AzureBatchBackend"]
