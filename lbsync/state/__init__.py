"""Caches of the cluster and of Compute, and immutable snapshots of them."""
