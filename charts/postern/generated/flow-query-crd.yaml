# Generated from src/manifests. To rewrite: UPDATE_GENERATED=1 cargo test --test generated
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: flowqueries.postern.dev
spec:
  group: postern.dev
  names:
    kind: FlowQuery
    listKind: FlowQueryList
    plural: flowqueries
    singular: flowquery
  scope: Namespaced
  versions:
  - name: v2
    schema:
      openAPIV3Schema:
        description: The question that `postern flows` asks. It is only ever created as a dry run.
        properties:
          spec:
            description: Which records are wanted.
            properties:
              allNamespaces:
                description: Asks for the records of every gateway.
                type: boolean
              cursors:
                additionalProperties:
                  format: uint64
                  minimum: 0.0
                  type: integer
                description: For each replica of the controller that has answered, its last `next`.
                type: object
              denied:
                description: Whether only denied connections are wanted.
                type: boolean
              destination:
                nullable: true
                type: string
              destinationPort:
                format: uint16
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
              egressIP:
                nullable: true
                type: string
              egressPort:
                format: uint16
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
              gateway:
                description: >-
                  A gateway of this namespace. Without one, the records are those of this
                  namespace's pods.
                nullable: true
                type: string
              open:
                description: Whether connections that have not ended are wanted too.
                type: boolean
              pod:
                nullable: true
                type: string
              since:
                description: >-
                  The connection was open at some moment from this time on, in milliseconds since
                  the Unix epoch.
                format: int64
                nullable: true
                type: integer
              sourceNamespace:
                nullable: true
                type: string
              until:
                description: And up to this one.
                format: int64
                nullable: true
                type: integer
            type: object
          status:
            description: The answer.
            properties:
              error:
                description: Why there is no answer.
                type: string
              more:
                description: Whether there are more already.
                type: boolean
              next:
                description: Where to go on.
                format: uint64
                minimum: 0.0
                type: integer
              records:
                description: One line of JSON for each record.
                type: string
              replica:
                description: The run of the controller that answers. Each numbers its records by itself.
                type: string
              warnings:
                description: Why records may be missing.
                items:
                  type: string
                type: array
            type: object
        type: object
    served: true
    storage: true
