"""A stateful stand-in for Azure Batch, Azure Files and Entra ID that the real SDKs talk to over loopback."""

from .server import StandIn

__all__ = ["StandIn"]
