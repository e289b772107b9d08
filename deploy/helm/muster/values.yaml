# muster's image: the router, and the source of the engines' gate.
image:
  repository: muster
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The Deployment, in this namespace, whose Pods are the replicas. Default: the
# one that `engine` below makes, RELEASE-muster-engine.
deployment: ""

# The longest answer that must survive the end of a Pod. Every grace period
# follows from it.
drainTimeoutSeconds: 120

# Keys of muster.yaml, such as target, autoscale or allow-anonymous.
settings: {}

# Where the thread, the API keys and the operator's intent are kept.
store:
  # A Secret whose key holds a postgres:// URL. Several routers need one.
  secret: ""
  key: url
  # With no Secret, SQLite on a volume. Without that too, all is lost with the Pod.
  persistent: true
  size: 5Gi
  storageClassName: ""

rbac:
  # Off leaves the right to watch alone: no scale, deploy, rollback, kill or evict.
  changes: true

router:
  replicas: 1
  port: 8080
  adminPort: 8081
  serviceType: ClusterIP
  # How long a router still accepts connections while its Service forgets it.
  preStopSeconds: 5
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

engine:
  enabled: false
  image: ""
  # What the gate starts. It must listen on 127.0.0.1:{port}.
  command: []
  port: 8000
  healthPath: /health
  # Left out, an upgrade keeps the count that muster or an autoscaler has set.
  replicas: null
  # The longest that a model may take to load.
  startSeconds: 900
  # The engine's time between SIGTERM and SIGKILL, once it is drained.
  stopSeconds: 30
  # Time for routers to warm a Ready Pod before an old one is ended.
  minReadySeconds: 5
  # With no GPU to spare, use maxSurge 0 and maxUnavailable 1.
  maxSurge: 1
  maxUnavailable: 0
  resources: {}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podSecurityContext: {}
  securityContext: {}
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
