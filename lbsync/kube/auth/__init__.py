"""From a kubeconfig, or the pod's own account, to the credentials that a request carries."""
