{{- if .Values.modules.networks.installCRD }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networks.k8s.plugin.opnfv.org
  labels:
    {{- include "postern.labels" . | nindent 4 }}
  annotations:
    # Deleting the CRD would delete every Network.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: k8s.plugin.opnfv.org
  names: {kind: Network, listKind: NetworkList, plural: networks, singular: network}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: IPv4, type: string, jsonPath: ".spec.ipv4Subnets[0].subnet"}
        - {name: IPv6, type: string, jsonPath: ".spec.ipv6Subnets[0].subnet"}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: An OVN switch for each address family, attached to a router.
          type: object
          properties:
            spec:
              type: object
              required: [cniType, ipv4Subnets]
              properties:
                cniType: {type: string, description: Must be ovn4nfv.}
                {{- range list "ipv4Subnets" "ipv6Subnets" }}
                {{ . }}:
                  description: At most one entry.
                  type: array
                  items:
                    type: object
                    required: [name, subnet]
                    properties:
                      name: {type: string, description: Has no effect.}
                      subnet: {type: string, description: The range as a CIDR.}
                      gateway: {type: string, description: The router's address. By default the range's first.}
                      excludeIps:
                        type: string
                        description: IPv4 addresses and FIRST..LAST ranges that no port is given, separated by spaces.
                {{- end }}
                dns:
                  description: Not supported.
                  type: object
                  properties:
                    domain: {type: string}
                    nameservers: {type: array, items: {type: string}}
                    options: {type: array, items: {type: string}}
                    search: {type: array, items: {type: string}}
                routes:
                  description: Not supported.
                  type: array
                  items: {type: object, required: [dst], properties: {dst: {type: string}, gw: {type: string}}}
            status:
              type: object
              required: [state]
              properties:
                state:
                  type: string
                  description: Created, CreateInternalError or DeleteInternalError. The Network's events give the reason.
{{- end }}
