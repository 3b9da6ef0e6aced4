"""Checks whether a node pool can be deleted. Reads node pools from plans, objects and commands."""
