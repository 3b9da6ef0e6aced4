"""Each kind of Kubernetes object that lbsync reads or changes, as small records and patches."""
