# Generated from src/manifests. To rewrite: UPDATE_GENERATED=1 cargo test --test generated
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: egresspools.postern.dev
spec:
  group: postern.dev
  names:
    kind: EgressPool
    listKind: EgressPoolList
    plural: egresspools
    singular: egresspool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.subnet
      name: Subnet
      type: string
    - jsonPath: .status.addresses
      name: Addresses
      type: string
    - jsonPath: .status.used
      name: Used
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.problems[0]
      name: Problem
      priority: 1
      type: string
    name: v2
    schema:
      openAPIV3Schema:
        description: Keeps addresses for the gateways of some namespaces.
        properties:
          spec:
            description: The addresses, and who may use them.
            properties:
              addresses:
                description: Networks or single addresses.
                items:
                  type: string
                maxItems: 1000
                minItems: 1
                type: array
              namespaceSelector:
                description: The namespaces whose gateways may use them. {} is every namespace.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The name to look up.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          type: string
                        values:
                          description: The values to compare with. Empty for Exists and DoesNotExist.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              subnet:
                description: The kube-ovn Subnet that has the addresses.
                maxLength: 253
                minLength: 1
                type: string
            required:
            - subnet
            - addresses
            - namespaceSelector
            type: object
          status:
            description: Who uses them.
            properties:
              addresses:
                description: The first entries of `spec.addresses`, joined by commas for `kubectl get`.
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              observedTime:
                description: >-
                  When Postern first saw that generation. It deletes a later pod that takes one
                  of the addresses.
                type: string
              problems:
                description: What is wrong with the pool.
                items:
                  type: string
                type: array
              used:
                description: The number of addresses that are in use.
                format: int64
                type: integer
              uses:
                description: >-
                  One entry for each address and each gateway that lists it or has it, up to
                  1,000.
                items:
                  properties:
                    address:
                      description: The address.
                      type: string
                    gateway:
                      description: The gateway, as `namespace/name`.
                      type: string
                    state:
                      description: "`Waiting` is a gateway that does not have it yet. `Refused` is one of a namespace that is not admitted."
                      enum:
                      - InUse
                      - Waiting
                      - Refused
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
