# What the cases refer to, beside lab.yaml. The gateways have no replicas and select nothing that runs.
{apiVersion: v1, kind: Namespace, metadata: {name: admission}}
---
apiVersion: v1
kind: Namespace
metadata: {name: admission-baseline, labels: {pod-security.kubernetes.io/enforce: baseline}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: admission-closed}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: admission-closed}
spec: {podSelector: {}, policyTypes: [Ingress, Egress]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: allow-in, namespace: admission-closed}
spec: {podSelector: {}, ingress: [{}]}
---
{apiVersion: kubeovn.io/v1, kind: Vpc, metadata: {name: admission-vpc}, spec: {}}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: admission-inner}
spec: {vpc: admission-vpc, cidrBlock: 10.70.0.0/24, gateway: 10.70.0.1}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: admission-vlan}
spec: {vpc: admission-vpc, cidrBlock: 10.70.1.0/24, gateway: 10.70.1.1, vlan: admission}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: admission-private}
spec: {vpc: admission-vpc, cidrBlock: 10.70.2.0/24, gateway: 10.70.2.1, private: true, allowSubnets: [203.0.113.0/24]}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: uplink, namespace: admission}
spec: {config: "{}"}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: admission-v4}
spec: {provider: uplink.admission, cidrBlock: 192.0.2.0/25, gateway: 192.0.2.1, excludeIps: [192.0.2.1..192.0.2.20]}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: uplink-v6, namespace: admission}
spec: {config: "{}"}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: admission-v6}
spec: {provider: uplink-v6.admission, cidrBlock: "2001:db8:70::/64", gateway: "2001:db8:70::1"}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: shared, namespace: admission}
spec: {config: "{}"}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: admission-dual}
spec: {provider: shared.admission, cidrBlock: "198.18.70.0/24,2001:db8:71::/64", gateway: "198.18.70.1,2001:db8:71::1"}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: admission-second}
spec: {provider: shared.admission, cidrBlock: 198.18.71.0/24, gateway: 198.18.71.1}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: admission-unattached}
spec: {provider: absent.admission.ovn, cidrBlock: 192.0.2.128/25, gateway: 192.0.2.129}
---
apiVersion: kubeovn.io/v1
kind: IPPool
metadata: {name: admission-pool}
spec: {subnet: admission-v4, ips: [192.0.2.64..192.0.2.79]}
---
apiVersion: kubeovn.io/v1
kind: IPPool
metadata: {name: admission-excluded}
spec: {subnet: admission-v4, ips: [192.0.2.8/30]}
---
apiVersion: kubeovn.io/v1
kind: IPPool
metadata: {name: admission-small}
spec: {subnet: admission-v4, ips: [192.0.2.19..192.0.2.21]}
---
apiVersion: kubeovn.io/v1
kind: IPPool
metadata: {name: admission-one-family}
spec: {subnet: admission-dual, ips: [198.18.70.8/30]}
---
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: ours, namespace: admission}
spec:
  replicas: 0
  external: {subnet: admission-v4, ips: [192.0.2.100]}
  sources:
    - cidrs: [10.16.200.0/24]
    - pods: {podSelector: {matchLabels: {admission: ours}}}
    - {cidrs: [10.16.202.0/24], snat: false}
---
apiVersion: kubeovn.io/v1
kind: VpcEgressGateway
metadata: {name: theirs, namespace: admission}
spec:
  replicas: 0
  externalSubnet: admission-v4
  externalIPs: [192.0.2.101]
  policies: [{ipBlocks: [10.16.201.0/24]}]
