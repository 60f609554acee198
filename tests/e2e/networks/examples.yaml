# Used in place of ovn4nfv's own examples when POSTERN_UPSTREAM is not set.
apiVersion: k8s.plugin.opnfv.org/v1alpha1
kind: Network
metadata:
  name: front
spec:
  cniType: ovn4nfv
  ipv4Subnets:
    - name: main
      subnet: 172.30.11.0/24
      # The gateway is 172.30.11.1, and ports get addresses from .10 on.
      excludeIps: 172.30.11.2..172.30.11.9
  ipv6Subnets:
    - name: main
      subnet: fd00:30:11::/64
---
apiVersion: k8s.plugin.opnfv.org/v1alpha1
kind: Network
metadata:
  name: back
spec:
  cniType: ovn4nfv
  ipv4Subnets:
    - name: main
      subnet: 172.30.22.0/24
      gateway: 172.30.22.254/24
      excludeIps: 172.30.22.2
