# The chart fills in $release, which is the scrape job's name, and $expiry.
groups:
  - name: postern-server
    rules:
      - alert: PosternDown
        expr: absent(up{job="$release"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Postern replica is running.
          description: Traffic keeps its routes, but gateways cannot be changed and no pod that they select by label can start.
      - alert: PosternWebhookFailing
        expr: >-
          sum by (route, result)
          (rate(postern_admission_requests_total{job="$release", result=~"failed|busy|timeout|too_large"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests to {{ $labels.route }} end as {{ $labels.result }}.
          description: The API server got no review for them. Its errors and docs/limits.md give the cause.
      - alert: PosternWebhookSlow
        expr: >-
          histogram_quantile(0.99, sum by (route, le)
          (rate(postern_admission_duration_seconds_bucket{job="$release", route!="/convert"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One in a hundred requests to {{ $labels.route }} takes over a second.
          description: The API server gives up after 5 s. Look for CPU throttling and slow SubjectAccessReviews.
      - alert: PosternCertificateExpiring
        expr: (postern_certificate_expiry_timestamp_seconds{job="$release"} > 0) - time() < $expiry
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate of {{ $labels.pod }} is close to expiry.
          description: It should have been renewed. The pod's log says why it was not.
      - alert: PosternWatchStale
        expr: postern_watch_stale_seconds{job="$release"} > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has no current view of {{ $labels.kind }}."
          description: It decides from old data. Check its permissions and its path to the API server.
      - alert: PosternUndecodableObjects
        expr: max by (kind) (postern_undecodable_objects{job="$release"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Postern cannot read some objects of kind {{ $labels.kind }}.
          description: Its log names each object and field.
  - name: postern-controller
    rules:
      - alert: PosternNoLeader
        expr: sum(postern_leader{job="$release"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Postern replica holds the Lease.
          description: Nothing is reconciled, so new pods are not routed to their gateways.
      - alert: PosternOvnUnreachable
        expr: max(postern_ovn_connected{job="$release"}) == 0 or max(postern_networks_ovn_connected{job="$release"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Postern cannot reach OVN's northbound database.
          description: Routes stay as they are. Check the database, and run postern status.
      - alert: PosternOvnNotApplying
        expr: max(postern_ovn_stalled{job="$release"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: OVN is not applying changes.
          description: No replica fails over, with or without BFD. Check ovn-northd and the southbound database.
      - alert: PosternOvnTransactionsFailing
        expr: >-
          sum(rate(postern_ovn_transaction_failures_total{job="$release"}[5m]))
          / (sum(rate(postern_ovn_transaction_failures_total{job="$release"}[5m]))
          + sum(rate(postern_ovn_transactions_total{job="$release"}[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of Postern's OVN transactions fail.
          description: The leader's log names the operation that the database refused.
      - alert: PosternCloudRoutesFailing
        expr: max(postern_cloud_routes_failing{job="$release"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Postern cannot read the cloud's routes, or cannot write some.
          description: A new node's pods may be unreachable. The leader's log gives the cause.
      - alert: PosternHubUnreachable
        expr: max(postern_hub_connected{job="$release"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Postern cannot reach KubeSlice's hub.
          description: Other clusters keep the endpoints that they last saw. Check modules.exports.secretName and the hub.
      - alert: PosternReconcilesFailing
        expr: sum by (module) (rate(postern_reconciles_total{job="$release", result="error"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Reconciles of the {{ $labels.module }} module keep failing.
          description: The leader's log names the object.
      - alert: PosternQueueBacklog
        expr: max by (module) (postern_queue_depth{job="$release"}) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.module }} module is behind.
          description: Changes reach OVN late. Look for CPU throttling and a slow API server or database.
      - alert: PosternGatewayOutage
        expr: max by (namespace, name) (postern_gateway_outage{job="$release"}) == 1
        labels: {severity: critical}
        annotations:
          summary: Gateway {{ $labels.namespace }}/{{ $labels.name }} gets no traffic through.
          description: >-
            No replica serves, every replica fails spec.probe, or a NetworkPolicy or ACL blocks all of its sources.
            kubectl -n {{ $labels.namespace }} describe pveg {{ $labels.name }} says which.
      - alert: PosternGatewayRedundancyLost
        expr: >-
          max by (namespace, name) ((postern_gateway_serving_replicas{job="$release"} > 0)
          < postern_gateway_wanted_replicas{job="$release"} and postern_gateway_served{job="$release"} == 1)
          unless on (namespace, name) postern_gateway_outage{job="$release"} == 1
        # Longer than a rollout.
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some replicas of gateway {{ $labels.namespace }}/{{ $labels.name }} do not serve.
          description: >-
            The others carry its traffic.
            kubectl -n {{ $labels.namespace }} describe pveg {{ $labels.name }} gives the reason.
      - alert: PosternSourcesBlocked
        expr: >-
          max by (namespace, name) (postern_gateway_sources_blocked{job="$release"}) == 1
          unless on (namespace, name) postern_gateway_outage{job="$release"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some sources of gateway {{ $labels.namespace }}/{{ $labels.name }} cannot send through it.
          description: >-
            A NetworkPolicy or ACL blocks them.
            See kubectl -n {{ $labels.namespace }} describe pveg {{ $labels.name }}.
      # Leaves out the gateways that PosternGatewayOutage and PosternGatewayRedundancyLost report.
      - alert: PosternGatewayNotReady
        expr: >-
          max by (namespace, name) (postern_gateway_ready{job="$release"}) == 0
          unless on (namespace, name) postern_gateway_outage{job="$release"} == 1
          unless on (namespace, name) ((postern_gateway_serving_replicas{job="$release"} > 0)
          < postern_gateway_wanted_replicas{job="$release"} and postern_gateway_served{job="$release"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Gateway {{ $labels.namespace }}/{{ $labels.name }} is not Ready.
          description: kubectl -n {{ $labels.namespace }} describe pveg {{ $labels.name }} gives the reason.
      - alert: PosternFlowRecordsLost
        expr: sum by (namespace, name, reason) (increase(postern_flow_records_lost_total{job="$release"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The flow log of gateway {{ $labels.namespace }}/{{ $labels.name }} has gaps ({{ $labels.reason }}).
          description: >-
            For agent, a replica's records were not read in time. For stdout, the leader's output is read too slowly.
            For otlp, check flowLogs.otlp and the receiver.
      - alert: PosternFlowLogsUnread
        expr: max by (namespace, name) (postern_flow_unread_agents{job="$release"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Postern cannot read some flow records of gateway {{ $labels.namespace }}/{{ $labels.name }}.
          description: A replica discards records that stay unread. Look at the leader's log.
  - name: postern-agent
    rules:
      - alert: PosternTranslationsFailing
        expr: >-
          sum by (namespace, pod, reason) (rate(postern_agent_failed_translations_total{reason!="invalid"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} drops new connections ({{ $labels.reason }})."
          description: >-
            For no_free_port, add egress addresses or, without those, replicas. For table_full,
            raise the node's nf_conntrack_max.
            For source_limit, the pod's log names the source that holds too many connections.
      - alert: PosternConnectionTableFilling
        expr: postern_agent_connections / postern_agent_connections_limit > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The connection table of {{ $labels.namespace }}/{{ $labels.pod }} is over 80% full.
          description: Raise the node's nf_conntrack_max or, for a gateway without egressIPs, add replicas.
      # Under the 75% at which a single source is limited.
      - alert: PosternPortsRunningOut
        expr: postern_agent_ports_used / postern_agent_ports_limit > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses over 70% of its ports to one destination."
          description: New connections to it may soon be dropped. Add egress addresses or, without those, replicas.
      - alert: PosternProbeFailing
        expr: postern_agent_probe_failing == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} fails its gateway's spec.probe."
          description: Check the external link of its node, the router beyond it, and the probe's target.
      - alert: PosternBgpSessionDown
        expr: postern_agent_bgp_session_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has no BGP session with {{ $labels.peer }}."
          description: The gateway's condition BgpEstablished has the cause.
      - alert: PosternBfdFlapping
        expr: increase(postern_agent_bfd_flaps_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The BFD session of {{ $labels.namespace }}/{{ $labels.pod }} keeps going down.
          description: Each time moves connections to another replica. Give the pod more CPU, or slow spec.bfd.
      - alert: PosternStandbyBehind
        expr: postern_agent_standby_behind == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} lacks some of its gateway's connections."
          description: They would break in a takeover. Its log and the holder's say why they cannot be copied.
      - alert: PosternEgressAddressesMoving
        expr: increase(postern_agent_takeovers_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} keeps taking over its gateway's egress addresses."
          description: Look for a link that flaps, a router that limits ARP, or an agent that lacks CPU.
      # Needs monitoring.nodeMetrics.
      - alert: PosternPacketsDropped
        expr: sum by (node) (rate(postern_node_dropped_packets_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: OVN keeps dropping packets on {{ $labels.node }} because their gateway has no serving replica.
          description: Look in kubectl get pveg -A for a gateway that is not Ready, or is scaled to zero.
