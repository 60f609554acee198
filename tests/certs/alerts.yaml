# For `promtool test rules`. rules.yaml is the spec of the PrometheusRule that the release "postern" renders.
# Samples are a minute apart. Each check lists every alert that fires, so a series that none names is a near miss.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: the last replica stops
    input_series:
      - {series: 'up{job="postern", pod="a"}', values: 0x20}
      - {series: 'up{job="postern", pod="b"}', values: 1x9 0x10}
      - {series: 'up{job="other"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 14m, expr: &firing 'sum without (alertstate) (ALERTS{alertstate="firing"})'}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternDown", severity="critical"}'}

  - name: webhook requests fail
    input_series:
      - &up {series: 'up{job="postern"}', values: 1x60}
      - {series: 'postern_admission_requests_total{job="postern", route="/a", result="busy"}', values: 0+1x20}
      - {series: 'postern_admission_requests_total{job="postern", route="/a", result="failed"}', values: 0+1x20}
      - {series: 'postern_admission_requests_total{job="postern", route="/a", result="timeout"}', values: 0+1x20}
      - {series: 'postern_admission_requests_total{job="postern", route="/a", result="too_large"}', values: 0+1x20}
      - {series: 'postern_admission_requests_total{job="postern", route="/a", result="malformed"}', values: 0+1x20}
      - {series: 'postern_admission_requests_total{job="postern", route="/once", result="failed"}', values: 0 1x20}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 11m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternWebhookFailing", severity="warning", route="/a", result="busy"}'}
          - {value: 1, labels: '{alertname="PosternWebhookFailing", severity="warning", route="/a", result="failed"}'}
          - {value: 1, labels: '{alertname="PosternWebhookFailing", severity="warning", route="/a", result="timeout"}'}
          - {value: 1, labels: '{alertname="PosternWebhookFailing", severity="warning", route="/a", result="too_large"}'}

  - name: webhooks are slow
    input_series:
      - *up
      - {series: 'postern_admission_duration_seconds_bucket{job="postern", route="/slow", le="1"}', values: 0+980x20}
      - {series: 'postern_admission_duration_seconds_bucket{job="postern", route="/slow", le="2"}', values: 0+1000x20}
      - {series: 'postern_admission_duration_seconds_bucket{job="postern", route="/slow", le="+Inf"}', values: 0+1000x20}
      - {series: 'postern_admission_duration_seconds_bucket{job="postern", route="/fast", le="1"}', values: 0+995x20}
      - {series: 'postern_admission_duration_seconds_bucket{job="postern", route="/fast", le="2"}', values: 0+1000x20}
      - {series: 'postern_admission_duration_seconds_bucket{job="postern", route="/fast", le="+Inf"}', values: 0+1000x20}
      - {series: 'postern_admission_duration_seconds_bucket{job="postern", route="/convert", le="1"}', values: 0+0x20}
      - {series: 'postern_admission_duration_seconds_bucket{job="postern", route="/convert", le="2"}', values: 0+1000x20}
      - {series: 'postern_admission_duration_seconds_bucket{job="postern", route="/convert", le="+Inf"}', values: 0+1000x20}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 11m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternWebhookSlow", severity="warning", route="/slow"}'}

  - name: a certificate has under seven days left
    input_series:
      - *up
      - {series: 'postern_certificate_expiry_timestamp_seconds{job="postern", pod="a", certificate="serving"}', values: 604830x20}
      - {series: 'postern_certificate_expiry_timestamp_seconds{job="postern", pod="a", certificate="ca"}', values: 700000x20}
      # No certificate yet.
      - {series: 'postern_certificate_expiry_timestamp_seconds{job="postern", pod="b", certificate="serving"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternCertificateExpiring", severity="warning", job="postern", pod="a", certificate="serving"}'}

  - name: a watch is stale
    input_series:
      - *up
      - {series: 'postern_watch_stale_seconds{job="postern", pod="a", kind="pods"}', values: 61x20}
      - {series: 'postern_watch_stale_seconds{job="postern", pod="a", kind="nodes"}', values: 60x20}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternWatchStale", severity="warning", job="postern", pod="a", kind="pods"}'}

  - name: objects cannot be decoded
    input_series:
      - *up
      - {series: 'postern_undecodable_objects{job="postern", kind="subnets"}', values: 1x20}
      - {series: 'postern_undecodable_objects{job="postern", kind="pods"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternUndecodableObjects", severity="warning", kind="subnets"}'}

  - name: nobody leads
    input_series:
      - *up
      - {series: 'postern_leader{job="postern", pod="a"}', values: 0x20}
      - {series: 'postern_leader{job="postern", pod="b"}', values: 1x9 0x10}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternNoLeader", severity="critical"}'}

  - name: either module loses OVN
    input_series:
      - *up
      - {series: 'postern_ovn_connected{job="postern", pod="a"}', values: 0x20}
      - {series: 'postern_ovn_connected{job="postern", pod="b"}', values: 1x9 0x5 1x20}
      - {series: 'postern_networks_ovn_connected{job="postern"}', values: 1x19 0x10}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternOvnUnreachable", severity="critical"}'}
      - {eval_time: 24m, expr: *firing}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternOvnUnreachable", severity="critical"}'}

  - name: ovn-northd stalls
    input_series:
      - *up
      - {series: 'postern_ovn_stalled{job="postern", pod="a"}', values: 0x20}
      - {series: 'postern_ovn_stalled{job="postern", pod="b"}', values: 0x9 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 11m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternOvnNotApplying", severity="critical"}'}

  - name: 26 of 100 transactions fail
    input_series:
      - *up
      - {series: 'postern_ovn_transaction_failures_total{job="postern"}', values: 0+26x20}
      - {series: 'postern_ovn_transactions_total{job="postern"}', values: 0+74x20}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternOvnTransactionsFailing", severity="warning"}'}

  - name: 24 of 100 transactions fail
    input_series:
      - *up
      - {series: 'postern_ovn_transaction_failures_total{job="postern"}', values: 0+24x20}
      - {series: 'postern_ovn_transactions_total{job="postern"}', values: 0+76x20}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing}

  - name: cloud routes fail
    input_series:
      - *up
      - {series: 'postern_cloud_routes_failing{job="postern", pod="a"}', values: 0x30}
      - {series: 'postern_cloud_routes_failing{job="postern", pod="b"}', values: 0x4 1x25}
    promql_expr_test:
      - {eval_time: 19m, expr: *firing}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternCloudRoutesFailing", severity="warning"}'}

  - name: the hub is lost
    input_series:
      - *up
      - {series: 'postern_hub_connected{job="postern", pod="a"}', values: 0x20}
      - {series: 'postern_hub_connected{job="postern", pod="b"}', values: 1x9 0x10}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternHubUnreachable", severity="warning"}'}

  - name: reconciles keep failing
    input_series:
      - *up
      - {series: 'postern_reconciles_total{job="postern", module="egress", result="error"}', values: 0+1x40}
      - {series: 'postern_reconciles_total{job="postern", module="exports", result="error"}', values: 0+1x10 10x30}
      - {series: 'postern_reconciles_total{job="postern", module="exports", result="ok"}', values: 0+1x40}
    promql_expr_test:
      - {eval_time: 30m, expr: *firing}
      - eval_time: 31m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternReconcilesFailing", severity="warning", module="egress"}'}

  - name: a queue is long
    input_series:
      - *up
      - {series: 'postern_queue_depth{job="postern", module="egress"}', values: 101x20}
      - {series: 'postern_queue_depth{job="postern", module="exports"}', values: 100x20}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternQueueBacklog", severity="warning", module="egress"}'}

  - name: an outage is reported at once, and alone
    input_series:
      - *up
      - {series: 'postern_gateway_ready{job="postern", namespace="shop", name="a"}', values: 1 0x30}
      - {series: 'postern_gateway_wanted_replicas{job="postern", namespace="shop", name="a"}', values: 2x30}
      - {series: 'postern_gateway_serving_replicas{job="postern", namespace="shop", name="a"}', values: 2 0x30}
      - {series: 'postern_gateway_served{job="postern", namespace="shop", name="a"}', values: 1x30}
      - {series: 'postern_gateway_outage{job="postern", namespace="shop", name="a"}', values: 0 1x30}
      - {series: 'postern_gateway_sources_blocked{job="postern", namespace="shop", name="a"}', values: 0 1x30}
      - {series: 'postern_gateway_outage{job="other", namespace="shop", name="b"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 0m, expr: *firing}
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternGatewayOutage", severity="critical", namespace="shop", name="a"}'}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternGatewayOutage", severity="critical", namespace="shop", name="a"}'}
    alert_rule_test:
      - eval_time: 1m
        alertname: PosternGatewayOutage
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, name: a}
            exp_annotations:
              summary: Gateway shop/a gets no traffic through.
              description: >-
                No replica serves, every replica fails spec.probe, or a NetworkPolicy or ACL blocks all of its sources.
                kubectl -n shop describe pveg a says which.

  - name: the one replica that serves fails its probe
    input_series:
      - *up
      - {series: 'postern_gateway_ready{job="postern", namespace="shop", name="a"}', values: 0x30}
      - {series: 'postern_gateway_wanted_replicas{job="postern", namespace="shop", name="a"}', values: 2x30}
      - {series: 'postern_gateway_serving_replicas{job="postern", namespace="shop", name="a"}', values: 1x30}
      - {series: 'postern_gateway_served{job="postern", namespace="shop", name="a"}', values: 1x30}
      - {series: 'postern_gateway_outage{job="postern", namespace="shop", name="a"}', values: 1x30}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternGatewayOutage", severity="critical", namespace="shop", name="a"}'}

  - name: a replica is away for a rollout, and later for good
    input_series:
      - *up
      - {series: 'postern_gateway_ready{job="postern", namespace="shop", name="a"}', values: 0x4 1x4 0x20}
      - {series: 'postern_gateway_wanted_replicas{job="postern", namespace="shop", name="a"}', values: 2x30}
      - {series: 'postern_gateway_serving_replicas{job="postern", namespace="shop", name="a"}', values: 1x4 2x4 1x20}
      - {series: 'postern_gateway_served{job="postern", namespace="shop", name="a"}', values: 1x30}
      - {series: 'postern_gateway_outage{job="postern", namespace="shop", name="a"}', values: 0x30}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternGatewayRedundancyLost", severity="warning", namespace="shop", name="a"}'}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternGatewayRedundancyLost", severity="warning", namespace="shop", name="a"}'}

  - name: gateways are not Ready for other reasons
    input_series:
      - *up
      # Has never served.
      - {series: 'postern_gateway_ready{job="postern", namespace="shop", name="new"}', values: 0x30}
      - {series: 'postern_gateway_wanted_replicas{job="postern", namespace="shop", name="new"}', values: 2x30}
      - {series: 'postern_gateway_serving_replicas{job="postern", namespace="shop", name="new"}', values: 1x30}
      - {series: 'postern_gateway_served{job="postern", namespace="shop", name="new"}', values: 0x30}
      - {series: 'postern_gateway_outage{job="postern", namespace="shop", name="new"}', values: 0x30}
      # Has all of its replicas.
      - {series: 'postern_gateway_ready{job="postern", namespace="shop", name="whole"}', values: 0x30}
      - {series: 'postern_gateway_wanted_replicas{job="postern", namespace="shop", name="whole"}', values: 2x30}
      - {series: 'postern_gateway_serving_replicas{job="postern", namespace="shop", name="whole"}', values: 2x30}
      - {series: 'postern_gateway_served{job="postern", namespace="shop", name="whole"}', values: 1x30}
      - {series: 'postern_gateway_outage{job="postern", namespace="shop", name="whole"}', values: 0x30}
      # Has none, and no outage is reported.
      - {series: 'postern_gateway_ready{job="postern", namespace="shop", name="none"}', values: 0x30}
      - {series: 'postern_gateway_wanted_replicas{job="postern", namespace="shop", name="none"}', values: 2x30}
      - {series: 'postern_gateway_serving_replicas{job="postern", namespace="shop", name="none"}', values: 0x30}
      - {series: 'postern_gateway_served{job="postern", namespace="shop", name="none"}', values: 1x30}
      - {series: 'postern_gateway_outage{job="postern", namespace="shop", name="none"}', values: 0x30}
      # Has only this metric.
      - {series: 'postern_gateway_ready{job="postern", namespace="shop", name="bare"}', values: 0x30}
      - {series: 'postern_gateway_ready{job="postern", namespace="shop", name="ready"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternGatewayNotReady", severity="warning", namespace="shop", name="new"}'}
          - {value: 1, labels: '{alertname="PosternGatewayNotReady", severity="warning", namespace="shop", name="whole"}'}
          - {value: 1, labels: '{alertname="PosternGatewayNotReady", severity="warning", namespace="shop", name="none"}'}
          - {value: 1, labels: '{alertname="PosternGatewayNotReady", severity="warning", namespace="shop", name="bare"}'}

  - name: some sources are blocked
    input_series:
      - *up
      - {series: 'postern_gateway_sources_blocked{job="postern", namespace="shop", name="a"}', values: 1x20}
      - {series: 'postern_gateway_outage{job="postern", namespace="shop", name="a"}', values: 0x20}
      - {series: 'postern_gateway_sources_blocked{job="postern", namespace="shop", name="b"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternSourcesBlocked", severity="warning", namespace="shop", name="a"}'}

  - name: a flow record is lost
    input_series:
      - *up
      - {series: 'postern_flow_records_lost_total{job="postern", namespace="shop", name="a", reason="otlp"}', values: 0x4 1x20}
      - {series: 'postern_flow_records_lost_total{job="postern", namespace="shop", name="a", reason="agent"}', values: 7x25}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternFlowRecordsLost", severity="warning", namespace="shop", name="a", reason="otlp"}'}
      - {eval_time: 15m, expr: *firing}

  - name: flow records cannot be read
    input_series:
      - *up
      - {series: 'postern_flow_unread_agents{job="postern", namespace="shop", name="a"}', values: 1x20}
      - {series: 'postern_flow_unread_agents{job="postern", namespace="shop", name="b"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternFlowLogsUnread", severity="warning", namespace="shop", name="a"}'}

  - name: translations fail
    input_series:
      - *up
      - {series: 'postern_agent_failed_translations_total{namespace="shop", pod="a", reason="no_free_port"}', values: 0+1x20}
      - {series: 'postern_agent_failed_translations_total{namespace="shop", pod="a", reason="invalid"}', values: 0+1x20}
      - {series: 'postern_agent_failed_translations_total{namespace="shop", pod="b", reason="table_full"}', values: 0 1x20}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternTranslationsFailing", severity="warning", namespace="shop", pod="a", reason="no_free_port"}'}

  - name: a connection table fills
    input_series:
      - *up
      - {series: 'postern_agent_connections{namespace="shop", pod="a"}', values: 81x20}
      - {series: 'postern_agent_connections_limit{namespace="shop", pod="a"}', values: 100x20}
      - {series: 'postern_agent_connections{namespace="shop", pod="b"}', values: 80x20}
      - {series: 'postern_agent_connections_limit{namespace="shop", pod="b"}', values: 100x20}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternConnectionTableFilling", severity="warning", namespace="shop", pod="a"}'}

  - name: source ports run out
    input_series:
      - *up
      - {series: 'postern_agent_ports_used{namespace="shop", pod="a"}', values: 45159x20}
      - {series: 'postern_agent_ports_limit{namespace="shop", pod="a"}', values: 64512x20}
      - {series: 'postern_agent_ports_used{namespace="shop", pod="b"}', values: 45158x20}
      - {series: 'postern_agent_ports_limit{namespace="shop", pod="b"}', values: 64512x20}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternPortsRunningOut", severity="warning", namespace="shop", pod="a"}'}

  - name: a probe fails
    input_series:
      - *up
      - {series: 'postern_agent_probe_failing{namespace="shop", pod="a"}', values: 1x20}
      - {series: 'postern_agent_probe_failing{namespace="shop", pod="b"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 1m, expr: *firing}
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternProbeFailing", severity="warning", namespace="shop", pod="a"}'}

  - name: one of two BGP sessions is down
    input_series:
      - *up
      - {series: 'postern_agent_bgp_session_up{namespace="shop", pod="a", peer="192.0.2.1"}', values: 0x20}
      - {series: 'postern_agent_bgp_session_up{namespace="shop", pod="a", peer="192.0.2.2"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 1m, expr: *firing}
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternBgpSessionDown", severity="warning", namespace="shop", pod="a", peer="192.0.2.1"}'}

  - name: a BFD session flaps
    input_series:
      - *up
      - {series: 'postern_agent_bfd_flaps_total{namespace="shop", pod="a", family="ipv4"}', values: 0x19 1+1x3 4x20}
      - {series: 'postern_agent_bfd_flaps_total{namespace="shop", pod="b", family="ipv4"}', values: 0x19 1 2x20}
    promql_expr_test:
      - {eval_time: 21m, expr: *firing}
      - eval_time: 23m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternBfdFlapping", severity="warning", namespace="shop", pod="a", family="ipv4"}'}
      - {eval_time: 40m, expr: *firing}

  - name: a standby is behind
    input_series:
      - *up
      - {series: 'postern_agent_standby_behind{namespace="shop", pod="a"}', values: 1x20}
      - {series: 'postern_agent_standby_behind{namespace="shop", pod="b"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 1m, expr: *firing}
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternStandbyBehind", severity="warning", namespace="shop", pod="a"}'}

  - name: egress addresses keep moving
    input_series:
      - *up
      - {series: 'postern_agent_takeovers_total{namespace="shop", pod="a"}', values: 0x19 1+1x3 4x20}
      - {series: 'postern_agent_takeovers_total{namespace="shop", pod="b"}', values: 0x19 1 2x20}
    promql_expr_test:
      - {eval_time: 21m, expr: *firing}
      - eval_time: 23m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternEgressAddressesMoving", severity="warning", namespace="shop", pod="a"}'}
      - {eval_time: 40m, expr: *firing}

  - name: a node keeps dropping packets
    input_series:
      - *up
      - {series: 'postern_node_dropped_packets_total{node="a", pod="x"}', values: 0+1x20}
      # One failover.
      - {series: 'postern_node_dropped_packets_total{node="b", pod="y"}', values: 0 5000x20}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 11m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="PosternPacketsDropped", severity="warning", node="a"}'}
