apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# Only the lab can reach a kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# The nodes share one kernel, so none of them manages its resources.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
resolvConf: ""
# Only `lab dns` makes something answer there.
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
maxPods: 250
# `kubectl logs` reads only the latest file, and tests look for every flow record.
containerLogMaxSize: 1Gi
# Renewed every 4 s; the controller manager waits 16 s before it calls the node NotReady.
nodeLeaseDurationSeconds: 16
nodeStatusUpdateFrequency: 4s
# Without a cgroup for each pod, the kubelet 1.34 can crash in this feature's code when a container is killed.
featureGates: {InPlacePodVerticalScaling: false}
