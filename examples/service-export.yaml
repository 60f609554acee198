# Offers pods to the other clusters of a KubeSlice slice. It needs the exports module, which is off by default.
apiVersion: networking.kubeslice.io/v1beta1
kind: ServiceExport
metadata: {name: api, namespace: shop}
spec:
  slice: red # the namespace must be in this slice
  selector: {matchLabels: {app: api}}
  ports: [{name: http, containerPort: 8080, protocol: TCP}]
  aliases: [api.shop.example] # more names for it in the slice
