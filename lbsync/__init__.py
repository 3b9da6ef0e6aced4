"""lbsync keeps the target pools of GKE LoadBalancer Services in step with their nodes.

The command line is the interface. The only public Python name is `__version__`.
"""

__version__ = "0.3.0"
