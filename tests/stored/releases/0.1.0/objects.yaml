# Recorded from a9466f1 by tests.stored.record.
cordoned nodes:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/cordoned: 'true'
      lbsync.io/drain: manual
      lbsync.io/served: shop/web
    creationTimestamp: '2026-12-26T08:45:23Z'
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
    - lastHeartbeatTime: '2026-12-26T08:45:23Z'
      lastTransitionTime: '2026-12-26T08:45:23Z'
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
      lbsync.io/served: shop/web
    creationTimestamp: '2026-12-26T08:45:23Z'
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
    - lastHeartbeatTime: '2026-12-26T08:45:23Z'
      lastTransitionTime: '2026-12-26T08:45:23Z'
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
      lbsync.io/excluded-for: drain
    creationTimestamp: '2026-12-26T08:45:23Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1033'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2026-12-26T08:45:23Z'
      lastTransitionTime: '2026-12-26T08:45:23Z'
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
      lbsync.io/excluded-for: drain
    creationTimestamp: '2026-12-26T08:45:23Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      node.kubernetes.io/exclude-from-external-load-balancers: lbsync
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1034'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
    unschedulable: true
  status:
    conditions:
    - lastHeartbeatTime: '2026-12-26T08:45:23Z'
      lastTransitionTime: '2026-12-26T08:45:23Z'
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
    creationTimestamp: '2026-12-26T08:45:24Z'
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
    - lastHeartbeatTime: '2026-12-26T08:45:24Z'
      lastTransitionTime: '2026-12-26T08:45:24Z'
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
    creationTimestamp: '2026-12-26T08:45:24Z'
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
    - lastHeartbeatTime: '2026-12-26T08:45:24Z'
      lastTransitionTime: '2026-12-26T08:45:24Z'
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
    annotations: {}
    creationTimestamp: '2026-12-26T08:45:27Z'
    labels:
      app.kubernetes.io/name: lbsync
    name: lbsync
    namespace: default
    resourceVersion: '1017'
    uid: 0cc3cfd1-2b6d-4419-83a8-49399b79ac38
  spec:
    acquireTime: '2026-12-26T08:45:27.766662Z'
    holderIdentity: vm_b6cb6384
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: '2026-12-26T08:45:27.766662Z'
paused lease:
  apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    annotations:
      lbsync.io/paused: '2026-12-26T08:45:28Z'
    creationTimestamp: '2026-12-26T08:45:27Z'
    labels:
      app.kubernetes.io/name: lbsync
    name: lbsync
    namespace: default
    resourceVersion: '1023'
    uid: 0cc3cfd1-2b6d-4419-83a8-49399b79ac38
  spec:
    acquireTime: '2026-12-26T08:45:27.766662Z'
    holderIdentity: vm_b6cb6384
    leaseDurationSeconds: 15
    leaseTransitions: 0
    renewTime: '2026-12-26T08:45:27.766662Z'
requested nodes:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      lbsync.io/drain: requested
    creationTimestamp: '2026-12-26T08:45:28Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b0
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-a
    name: b0
    resourceVersion: '1019'
    uid: 79bab97a-69c3-4028-ba55-ec97beedd51c
  spec:
    providerID: gce://demo-project/us-central1-a/b0
  status:
    conditions:
    - lastHeartbeatTime: '2026-12-26T08:45:28Z'
      lastTransitionTime: '2026-12-26T08:45:28Z'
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
    creationTimestamp: '2026-12-26T08:45:28Z'
    labels:
      cloud.google.com/gke-nodepool: blue
      kubernetes.io/hostname: b1
      topology.kubernetes.io/region: us-central1
      topology.kubernetes.io/zone: us-central1-b
    name: b1
    resourceVersion: '1020'
    uid: 03ab83a4-0feb-45da-b4d2-e5dd5771080c
  spec:
    providerID: gce://demo-project/us-central1-b/b1
  status:
    conditions:
    - lastHeartbeatTime: '2026-12-26T08:45:28Z'
      lastTransitionTime: '2026-12-26T08:45:28Z'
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

      MIIB1zCCAX2gAwIBAgIUFvAJ5DBGH2UvMjO7ia4/2xtBJt4wCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNzI3ZWIyYTM0MjU0MB4XDTI2MTIy

      NjA3NDUyOVoXDTI3MTIyNjA4NDUyOVowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNzI3ZWIyYTM0MjU0MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEvOVhwEof

      xQsNFqNQ0TIbuLyQvtlUlwokYzQqEx4Dq4srql5RjdeGormcDX96y3YLCBuci0sX

      Hv2hm39GWpIpI6OBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSAAwRQIhAL62GlqpuLJJBtMNGzGof7QiURa7SZix

      XDop57u3oMsQAiB+S7GLAMn66JUNOS5xIzQYrZg1EfjHtIPvGwzZR9de8Q==

      -----END CERTIFICATE-----

      -----BEGIN CERTIFICATE-----

      MIIB1jCCAX2gAwIBAgIUbOoGqlNPjSOu6J3D6INVNnaNUhgwCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNTBkODM3NTQ1YTIxMB4XDTI2MTIy

      NjA3NDUzNFoXDTI3MTIyNjA4NDUzNFowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNTBkODM3NTQ1YTIxMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEAgihsJpV

      H0WQkxcNpqfplAb0GKB1DQakSj1/tx/M0mpbTyxrbnpNKec9J1oGC3Z89yR99Vxw

      qJAR3zGQ8PU7YaOBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDRwAwRAIgSC/X6pN8UA27PKSm3ebnZRs/PnHv5Dzk

      g9nleAxeGEoCIEwdzxrqOBJUUF8//Ci+sQeWMgm4zl5elsQSge/MXnjt

      -----END CERTIFICATE-----

      '
    next.crt: '-----BEGIN CERTIFICATE-----

      MIIB1jCCAX2gAwIBAgIUbOoGqlNPjSOu6J3D6INVNnaNUhgwCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNTBkODM3NTQ1YTIxMB4XDTI2MTIy

      NjA3NDUzNFoXDTI3MTIyNjA4NDUzNFowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNTBkODM3NTQ1YTIxMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEAgihsJpV

      H0WQkxcNpqfplAb0GKB1DQakSj1/tx/M0mpbTyxrbnpNKec9J1oGC3Z89yR99Vxw

      qJAR3zGQ8PU7YaOBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDRwAwRAIgSC/X6pN8UA27PKSm3ebnZRs/PnHv5Dzk

      g9nleAxeGEoCIEwdzxrqOBJUUF8//Ci+sQeWMgm4zl5elsQSge/MXnjt

      -----END CERTIFICATE-----

      '
    next.key:
      curve: secp256r1
      format: PRIVATE KEY
    tls.crt: '-----BEGIN CERTIFICATE-----

      MIIB1zCCAX2gAwIBAgIUFvAJ5DBGH2UvMjO7ia4/2xtBJt4wCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNzI3ZWIyYTM0MjU0MB4XDTI2MTIy

      NjA3NDUyOVoXDTI3MTIyNjA4NDUyOVowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNzI3ZWIyYTM0MjU0MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEvOVhwEof

      xQsNFqNQ0TIbuLyQvtlUlwokYzQqEx4Dq4srql5RjdeGormcDX96y3YLCBuci0sX

      Hv2hm39GWpIpI6OBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSAAwRQIhAL62GlqpuLJJBtMNGzGof7QiURa7SZix

      XDop57u3oMsQAiB+S7GLAMn66JUNOS5xIzQYrZg1EfjHtIPvGwzZR9de8Q==

      -----END CERTIFICATE-----

      '
    tls.key:
      curve: secp256r1
      format: PRIVATE KEY
  kind: Secret
  metadata:
    creationTimestamp: '2026-12-26T08:45:34Z'
    labels:
      app.kubernetes.io/name: lbsync
    name: lbsync-webhook-tls
    namespace: default
    resourceVersion: '1022'
    uid: 95538ae4-99ec-4684-b389-2b12691dfb6f
  type: kubernetes.io/tls
settled secret:
  apiVersion: v1
  data:
    ca.crt: '-----BEGIN CERTIFICATE-----

      MIIB1zCCAX2gAwIBAgIUFvAJ5DBGH2UvMjO7ia4/2xtBJt4wCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNzI3ZWIyYTM0MjU0MB4XDTI2MTIy

      NjA3NDUyOVoXDTI3MTIyNjA4NDUyOVowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNzI3ZWIyYTM0MjU0MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEvOVhwEof

      xQsNFqNQ0TIbuLyQvtlUlwokYzQqEx4Dq4srql5RjdeGormcDX96y3YLCBuci0sX

      Hv2hm39GWpIpI6OBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSAAwRQIhAL62GlqpuLJJBtMNGzGof7QiURa7SZix

      XDop57u3oMsQAiB+S7GLAMn66JUNOS5xIzQYrZg1EfjHtIPvGwzZR9de8Q==

      -----END CERTIFICATE-----

      '
    tls.crt: '-----BEGIN CERTIFICATE-----

      MIIB1zCCAX2gAwIBAgIUFvAJ5DBGH2UvMjO7ia4/2xtBJt4wCgYIKoZIzj0EAwIw

      JjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhvb2stNzI3ZWIyYTM0MjU0MB4XDTI2MTIy

      NjA3NDUyOVoXDTI3MTIyNjA4NDUyOVowJjEkMCIGA1UEAwwbbGJzeW5jLXdlYmhv

      b2stNzI3ZWIyYTM0MjU0MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEvOVhwEof

      xQsNFqNQ0TIbuLyQvtlUlwokYzQqEx4Dq4srql5RjdeGormcDX96y3YLCBuci0sX

      Hv2hm39GWpIpI6OBiDCBhTBgBgNVHREEWTBXhwR/AAABghpsYnN5bmMtd2ViaG9v

      ay5kZWZhdWx0LnN2Y4IobGJzeW5jLXdlYmhvb2suZGVmYXVsdC5zdmMuY2x1c3Rl

      ci5sb2NhbIIJbG9jYWxob3N0MAwGA1UdEwEB/wQCMAAwEwYDVR0lBAwwCgYIKwYB

      BQUHAwEwCgYIKoZIzj0EAwIDSAAwRQIhAL62GlqpuLJJBtMNGzGof7QiURa7SZix

      XDop57u3oMsQAiB+S7GLAMn66JUNOS5xIzQYrZg1EfjHtIPvGwzZR9de8Q==

      -----END CERTIFICATE-----

      '
    tls.key:
      curve: secp256r1
      format: PRIVATE KEY
  kind: Secret
  metadata:
    creationTimestamp: '2026-12-26T08:45:29Z'
    labels:
      app.kubernetes.io/name: lbsync
    name: lbsync-webhook-tls
    namespace: default
    resourceVersion: '1017'
    uid: fd8e1c53-1892-415f-89b7-9185082b4389
  type: kubernetes.io/tls
