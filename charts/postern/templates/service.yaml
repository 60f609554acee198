apiVersion: v1
kind: Service
metadata:
  {{- include "postern.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "postern.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
    - {name: metrics, port: 9444, targetPort: metrics, protocol: TCP}
