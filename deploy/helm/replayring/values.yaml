image:
  # Build it from the Dockerfile, and push it to a registry that the cluster can reach.
  repository: replayring
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

shards: 3
# For each shard, in Mi or Gi. The daemon's --memory-limit is 80% of it, and leaves at least 100Mi.
memory: 4Gi
cpu: "1"

# Names, options and views, as in the daemon's configuration file. An upgrade applies changes that
# evict nothing. Turn truncated_key or init_key off with false: an upgrade may drop a null.
tables: {}

persistence:
  # If false, a pod that restarts comes back empty.
  enabled: true
  # For each shard. Five times its records are enough. It cannot be changed by an upgrade.
  size: 16Gi
  storageClass: ""
  checkpointInterval: 5m

# Default: a minute, and the time to write all of `memory` at 50 MiB a second.
terminationGracePeriodSeconds: null

tokens:
  # If false, it needs tls.mutual or allowInsecure.
  enabled: true
  # A Secret whose key "tokens" is a token file. Default: the chart makes one, and upgrades keep it.
  # Set it for GitOps: `helm template` cannot see the old tokens, and makes new ones each time.
  existingSecret: ""
allowInsecure: false

tls:
  # A Secret with tls.crt and tls.key, for NAME and *.NAME.NAMESPACE.svc.cluster.local.
  existingSecret: ""
  # Admit only clients with a certificate from the Secret's ca.crt.
  mutual: false

# One address for all shards, NAME-gateway:50151, for stock gRPC stubs and clients outside the cluster.
gateway:
  enabled: false
  replicas: 2
  # For each replica, as for a shard. Leave room for a batch for each learner: the limit refuses none.
  memory: 1Gi
  cpu: "1"
  service:
    # Or NodePort or LoadBalancer.
    type: ClusterIP
    annotations: {}
    loadBalancerSourceRanges: []
  tls:
    # A Secret with tls.crt and tls.key, for the names that callers use. Default: tls.existingSecret.
    # If that is set, it must have a ca.crt, with which the gateway verifies the shards.
    existingSecret: ""
  # With networkPolicy.enabled, who may connect to it. Default: networkPolicy.clients.
  clients: []
  # Those of the shards do not apply to it.
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

networkPolicy:
  enabled: false
  # Who may connect to the daemons, and who may scrape them.
  clients:
    - podSelector: {}
  scrapers:
    - namespaceSelector: {}

serviceMonitor:
  # A gateway gets a PodMonitor, with the same labels.
  enabled: false
  labels: {}

logFormat: json
clusterDomain: cluster.local
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
