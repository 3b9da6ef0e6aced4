apiVersion: v2
name: lbsync
description: Keeps the target pools of GKE LoadBalancer Services in step with their nodes
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [gke, load-balancer, target-pool]
