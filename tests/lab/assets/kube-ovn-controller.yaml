# Where Postern reads kube-ovn's settings. It runs nothing: in the lab the controller is a daemon of `control`.
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-ovn-controller, namespace: kube-system}
spec:
  replicas: 0
  selector: {matchLabels: {app: kube-ovn-controller}}
  template:
    metadata: {labels: {app: kube-ovn-controller}}
    spec:
      containers:
        - name: kube-ovn-controller
          image: lab.local/kube-ovn:v1.16.2
          args: [/kube-ovn/start-controller.sh, --cluster-router=ovn-cluster, --node-local-dns-ip=]
          env: [{name: ENABLE_SSL, value: "false"}, {name: OVN_DB_IPS, value: 192.0.2.10}]
