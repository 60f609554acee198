apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
spec:
  # Not minAvailable, which would block the drain of a single replica's node for ever.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "postern.selector" . | nindent 6 }}
