# Recorded from e283636 by tests.stored.record.
cordoned nodes:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/cordoned: 'true'
      lbsync.io/drain: manual
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-since: '2027-01-01T03:37:26Z'
      lbsync.io/served: shop/web
    creationTimestamp: '2027-01-01T03:37:26Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1017'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:26Z'
      lastTransitionTime: '2027-01-01T03:37:26Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/drain: manual
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-since: '2027-01-01T03:37:26Z'
      lbsync.io/served: shop/web
    creationTimestamp: '2027-01-01T03:37:26Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1018'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:26Z'
      lastTransitionTime: '2027-01-01T03:37:26Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
excluded nodes:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/cordoned: 'true'
      lbsync.io/drain: manual
      lbsync.io/drain-active: finished
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-since: '2027-01-01T03:37:26Z'
      lbsync.io/excluded-for: drain
    creationTimestamp: '2027-01-01T03:37:26Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1043'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:26Z'
      lastTransitionTime: '2027-01-01T03:37:26Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/drain: manual
      lbsync.io/drain-active: finished
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-since: '2027-01-01T03:37:26Z'
      lbsync.io/excluded-for: drain
    creationTimestamp: '2027-01-01T03:37:26Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1044'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:26Z'
      lastTransitionTime: '2027-01-01T03:37:26Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
fenced and held nodes:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      delay-deletion.cluster-autoscaler.kubernetes.io/lbsync: 'true'
      lbsync.io/excluded-for: fence
    creationTimestamp: '2027-01-01T03:37:35Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1022'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:35Z'
      lastTransitionTime: '2027-01-01T03:37:35Z'
      message: container runtime is down
      reason: KubeletNotReady
      status: 'False'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      delay-deletion.cluster-autoscaler.kubernetes.io/lbsync: 'true'
    creationTimestamp: '2027-01-01T03:37:35Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1019'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:35Z'
      lastTransitionTime: '2027-01-01T03:37:35Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
flipped nodes:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/cordoned: 'true'
      lbsync.io/drain: manual
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-since: '2027-01-01T03:37:28Z'
      lbsync.io/excluded-for: drain
    creationTimestamp: '2027-01-01T03:37:27Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1029'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
    taints:
    - effect: NoSchedule
      key: lbsync.io/cordon-flip
      value: cordoned
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:27Z'
      lastTransitionTime: '2027-01-01T03:37:27Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/drain: manual
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-since: '2027-01-01T03:37:28Z'
      lbsync.io/excluded-for: drain
    creationTimestamp: '2027-01-01T03:37:27Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1028'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:27Z'
      lastTransitionTime: '2027-01-01T03:37:27Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
gated nodes:
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: '2027-01-01T03:37:40Z'
    labels:
      cloud.google.com/gke-nodepool: green
      kubernetes.io/hostname: g2
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: g2
    resourceVersion: '1018'
    uid: fd8e1c53-1892-415f-89b7-9185082b4389
  spec:
    providerID: gce://demo-project/us-central1-b/g2
    taints:
    - effect: NoSchedule
      key: startup-taint.cluster-autoscaler.kubernetes.io/lbsync
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:40Z'
      lastTransitionTime: '2027-01-01T03:37:40Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
half excluded nodes:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/cordoned: 'true'
      lbsync.io/drain: manual
      lbsync.io/drain-active: '2027-01-01T03:37:27Z'
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-since: '2027-01-01T03:37:26Z'
      lbsync.io/excluded-for: drain
    creationTimestamp: '2027-01-01T03:37:26Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1035'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:26Z'
      lastTransitionTime: '2027-01-01T03:37:26Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/drain: manual
      lbsync.io/drain-active: '2027-01-01T03:37:27Z'
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-since: '2027-01-01T03:37:26Z'
      lbsync.io/served: shop/web
    creationTimestamp: '2027-01-01T03:37:26Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1022'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:26Z'
      lastTransitionTime: '2027-01-01T03:37:26Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
held lease:
  apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      lbsync.io/features: workstation_e3489d24 budget=750/750
    creationTimestamp: '2027-01-01T03:37:37Z'
    labels:
      app.kubernetes.io/name: lbsync
    name: lbsync
    namespace: default
    resourceVersion: '1017'
    uid: 0cc3cfd1-2b6d-4419-83a8-49399b79ac38
  spec:
    acquireTime: '2027-01-01T03:37:37.226326Z'
    holderIdentity: workstation_e3489d24
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: '2027-01-01T03:37:37.226326Z'
nodes that have left their groups:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/cordoned: 'true'
      lbsync.io/drain: manual
      lbsync.io/drain-active: finished
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-left: '2027-01-01T03:37:34Z'
      lbsync.io/drain-since: '2027-01-01T03:37:28Z'
      lbsync.io/excluded-for: drain
    creationTimestamp: '2027-01-01T03:37:27Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1038'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:27Z'
      lastTransitionTime: '2027-01-01T03:37:27Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/drain: manual
      lbsync.io/drain-active: finished
      lbsync.io/drain-by: sre@example.com
      lbsync.io/drain-left: '2027-01-01T03:37:34Z'
      lbsync.io/drain-since: '2027-01-01T03:37:28Z'
      lbsync.io/excluded-for: drain
    creationTimestamp: '2027-01-01T03:37:27Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1039'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:27Z'
      lastTransitionTime: '2027-01-01T03:37:27Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
paused lease:
  apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      lbsync.io/features: workstation_e3489d24 budget=750/750
      lbsync.io/paused: '2027-01-01T03:37:38Z'
    creationTimestamp: '2027-01-01T03:37:37Z'
    labels:
      app.kubernetes.io/name: lbsync
    name: lbsync
    namespace: default
    resourceVersion: '1023'
    uid: 0cc3cfd1-2b6d-4419-83a8-49399b79ac38
  spec:
    acquireTime: '2027-01-01T03:37:37.226326Z'
    holderIdentity: workstation_e3489d24
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: '2027-01-01T03:37:37.226326Z'
requested nodes:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/drain: requested
    creationTimestamp: '2027-01-01T03:37:40Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1020'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:40Z'
      lastTransitionTime: '2027-01-01T03:37:40Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/drain: requested
    creationTimestamp: '2027-01-01T03:37:40Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1021'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:40Z'
      lastTransitionTime: '2027-01-01T03:37:40Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
requested nodes that the daemon has taken up:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/cordoned: 'true'
      lbsync.io/drain: requested
      lbsync.io/drain-by: the daemon
      lbsync.io/drain-since: '2027-01-01T03:37:46Z'
      lbsync.io/served: shop/web
    creationTimestamp: '2027-01-01T03:37:40Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1026'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:40Z'
      lastTransitionTime: '2027-01-01T03:37:40Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/drain: requested
    creationTimestamp: '2027-01-01T03:37:40Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1021'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
  status:
    conditions:
    - lastHeartbeatTime: '2027-01-01T03:37:40Z'
      lastTransitionTime: '2027-01-01T03:37:40Z'
      message: kubelet is posting ready status
      reason: KubeletReady
      status: 'True'
      type: Ready
    nodeInfo:
      architecture: amd64
      bootID: ''
      containerRuntimeVersion: containerd://2.0.6
      kernelVersion: 6.6.105+
      kubeProxyVersion: ''
      kubeletVersion: v1.34.3
      machineID: ''
      operatingSystem: linux
      osImage: Container-Optimized OS from Google
      systemUUID: ''
rotating secret:
  apiVersion: v1
  data:
    ca.crt: '-----BEGIN CERTIFICATE-----

      MIIB1zCCAX2gAwIBAgIUE+X8dPVdBNb1GhtBvveLLbQbOYEwCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNTc4MWZmMTFjMTIzMB4XDTI3MDEw

      MTAyMzc0MVoXDTI4MDEwMTAzMzc0MVowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNTc4MWZmMTFjMTIzMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEViQ98A86

      5/YxBWspjoofUKFjelHD1L7F5bap9UY6N5WUj6hSudvUFo0jw5NTxD29ySqkaiW/

      gp49kOwqswGZeqOBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSAAwRQIhALk8WoVrXlbJRqeMg0PDl2ZDzTUPBNMF

      rSCQwO+b2lB3AiA4x8jseeYrM1Jfn58PSVK8BN4McuBLldz6feebs5fVFQ==

      -----END CERTIFICATE-----

      -----BEGIN CERTIFICATE-----

      MIIB2DCCAX2gAwIBAgIUIrwT81PTwDqt/5epZiAjCYmqwm0wCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stM2UxMGFjZWFlYTcwMB4XDTI3MDEw

      MTAyMzc0NFoXDTI4MDEwMTAzMzc0NFowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stM2UxMGFjZWFlYTcwMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEBb0/ful5

      356uFo9OiyJXDj2Hf6ey0jEKEzvOdJkuaQX15fB5zhPE3UJJ9kSL9oyvxBXMKfUI

      oPibW/cVvwK7e6OBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSQAwRgIhANMdaMlQnJY58F8l0AwPllMwdeOjjq8J

      NdzEpqSoJwhTAiEAsn+QCfuOxakj8KDvRLwCY1SZJMPxhFMNTHhUIxtb3ZY=

      -----END CERTIFICATE-----

      '
    next.crt: '-----BEGIN CERTIFICATE-----

      MIIB2DCCAX2gAwIBAgIUIrwT81PTwDqt/5epZiAjCYmqwm0wCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stM2UxMGFjZWFlYTcwMB4XDTI3MDEw

      MTAyMzc0NFoXDTI4MDEwMTAzMzc0NFowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stM2UxMGFjZWFlYTcwMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEBb0/ful5

      356uFo9OiyJXDj2Hf6ey0jEKEzvOdJkuaQX15fB5zhPE3UJJ9kSL9oyvxBXMKfUI

      oPibW/cVvwK7e6OBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSQAwRgIhANMdaMlQnJY58F8l0AwPllMwdeOjjq8J

      NdzEpqSoJwhTAiEAsn+QCfuOxakj8KDvRLwCY1SZJMPxhFMNTHhUIxtb3ZY=

      -----END CERTIFICATE-----

      '
    next.key:
      curve: secp256r1
      format: PRIVATE KEY
    tls.crt: '-----BEGIN CERTIFICATE-----

      MIIB1zCCAX2gAwIBAgIUE+X8dPVdBNb1GhtBvveLLbQbOYEwCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNTc4MWZmMTFjMTIzMB4XDTI3MDEw

      MTAyMzc0MVoXDTI4MDEwMTAzMzc0MVowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNTc4MWZmMTFjMTIzMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEViQ98A86

      5/YxBWspjoofUKFjelHD1L7F5bap9UY6N5WUj6hSudvUFo0jw5NTxD29ySqkaiW/

      gp49kOwqswGZeqOBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSAAwRQIhALk8WoVrXlbJRqeMg0PDl2ZDzTUPBNMF

      rSCQwO+b2lB3AiA4x8jseeYrM1Jfn58PSVK8BN4McuBLldz6feebs5fVFQ==

      -----END CERTIFICATE-----

      '
    tls.key:
      curve: secp256r1
      format: PRIVATE KEY
  kind: Secret
  metadata:
    creationTimestamp: '2027-01-01T03:37:44Z'
    labels:
      app.kubernetes.io/name: lbsync
    name: lbsync-webhook-tls
    namespace: default
    resourceVersion: '1023'
    uid: 95538ae4-99ec-4684-b389-2b12691dfb6f
  type: kubernetes.io/tls
settled secret:
  apiVersion: v1
  data:
    ca.crt: '-----BEGIN CERTIFICATE-----

      MIIB1zCCAX2gAwIBAgIUE+X8dPVdBNb1GhtBvveLLbQbOYEwCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNTc4MWZmMTFjMTIzMB4XDTI3MDEw

      MTAyMzc0MVoXDTI4MDEwMTAzMzc0MVowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNTc4MWZmMTFjMTIzMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEViQ98A86

      5/YxBWspjoofUKFjelHD1L7F5bap9UY6N5WUj6hSudvUFo0jw5NTxD29ySqkaiW/

      gp49kOwqswGZeqOBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSAAwRQIhALk8WoVrXlbJRqeMg0PDl2ZDzTUPBNMF

      rSCQwO+b2lB3AiA4x8jseeYrM1Jfn58PSVK8BN4McuBLldz6feebs5fVFQ==

      -----END CERTIFICATE-----

      '
    tls.crt: '-----BEGIN CERTIFICATE-----

      MIIB1zCCAX2gAwIBAgIUE+X8dPVdBNb1GhtBvveLLbQbOYEwCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNTc4MWZmMTFjMTIzMB4XDTI3MDEw

      MTAyMzc0MVoXDTI4MDEwMTAzMzc0MVowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNTc4MWZmMTFjMTIzMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEViQ98A86

      5/YxBWspjoofUKFjelHD1L7F5bap9UY6N5WUj6hSudvUFo0jw5NTxD29ySqkaiW/

      gp49kOwqswGZeqOBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSAAwRQIhALk8WoVrXlbJRqeMg0PDl2ZDzTUPBNMF

      rSCQwO+b2lB3AiA4x8jseeYrM1Jfn58PSVK8BN4McuBLldz6feebs5fVFQ==

      -----END CERTIFICATE-----

      '
    tls.key:
      curve: secp256r1
      format: PRIVATE KEY
  kind: Secret
  metadata:
    creationTimestamp: '2027-01-01T03:37:41Z'
    labels:
      app.kubernetes.io/name: lbsync
    name: lbsync-webhook-tls
    namespace: default
    resourceVersion: '1017'
    uid: fd8e1c53-1892-415f-89b7-9185082b4389
  type: kubernetes.io/tls
