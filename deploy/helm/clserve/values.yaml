image:
  # Where you pushed the image of deploy/Dockerfile. Required.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullSecrets: []

# Unless autoscaling is enabled.
replicas: 2
group:
  # The pods share out any index that is too large for one of them.
  enabled: true
  clusterDomain: cluster.local
# A pod whose GPU is broken fails, where the server's own default would serve from the CPU.
devices: gpu
# Further flags of clserved, such as --preload=products.
extraArgs: []
# Further variables, as in a container's `env`. One that is named LD_LIBRARY_PATH replaces the chart's.
extraEnv: []
# Clients look for new replicas only when a connection ends.
maxConnectionAgeSeconds: 60
drainSeconds: 30

resources:
  requests: {cpu: "2", memory: 8Gi}
  limits: {memory: 8Gi, nvidia.com/gpu: 1}

credentials:
  # token: TLS and bearer tokens. mutual: TLS and client certificates.
  # insecure: neither, so whatever reaches a pod may use it.
  mode: token
  # Secrets of yours that together hold tls.crt, tls.key, ca.crt and, for tokens, `tokens`.
  existingSecrets: []
  # Or the contents of those four files (--set-file), which the chart puts in a Secret.
  cert: ""
  key: ""
  ca: ""
  tokens: ""
  # A name in the certificate, which the probes and the other pods check. By default SERVICE.NAMESPACE.svc.
  serverName: ""

indexes:
  # A ReadWriteMany claim of yours. Without one the chart makes one, which uninstalling keeps.
  existingClaim: ""
  storageClass: ""
  size: 100Gi

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # prometheus-adapter's default rules give this name to the rate of
  # clserve_device_busy_seconds_total: seconds of work a second, in which calls that overlap each
  # count, so it can pass 1.
  metrics:
    - type: Pods
      pods:
        metric: {name: clserve_device_busy}
        target: {type: AverageValue, averageValue: 700m}

disruptionBudget:
  maxUnavailable: 1

# Made if the cluster has the Prometheus operator's resource types.
serviceMonitor:
  enabled: true
  interval: 15s
  labels: {}

runtimeClassName: ""
nodeSelector: {}
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
