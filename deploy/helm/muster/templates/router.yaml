{{- $name := include "muster.name" . -}}
{{- $labels := include "muster.labels" (list . "router") -}}
{{- $router := .Values.router -}}
{{- $claims := include "muster.claims" . -}}
{{- if and $claims (gt (int $router.replicas) 1) -}}
{{- fail "several routers cannot share SQLite; give store.secret a Secret with a PostgreSQL URL, or set store.persistent=false for routers that share nothing" -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  muster.yaml: |
    {{- include "muster.settings" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $router.replicas }}
  strategy:
    {{- if $claims }}
    type: Recreate # One router at a time can hold the claim.
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        muster/settings: {{ include "muster.settings" . | sha256sum | quote }}
        {{- with $router.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      # Service links would set MUSTER_PORT and its like.
      enableServiceLinks: false
      # The sleep, the open requests, and 15 s for the last records.
      terminationGracePeriodSeconds: {{ add $router.preStopSeconds (include "muster.drain" .) 15 }}
      securityContext:
        fsGroup: 65532
        # Otherwise each mount would open the owner's credential to the group.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: muster
          image: {{ include "muster.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/muster/muster.yaml
            - --listen=0.0.0.0:{{ $router.port }}
            - --admin=0.0.0.0:{{ $router.adminPort }}
          env:
            - name: MUSTER_DIR
              value: /var/lib/muster/state
            {{- with .Values.store.secret }}
            - name: MUSTER_STORE
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.store.key }}}
            {{- end }}
            {{- with $router.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: {{ $router.port }}}
            - {name: admin, containerPort: {{ $router.adminPort }}}
          # Ready means that it could answer. Alive must not: engines that are down are no reason to restart it.
          readinessProbe:
            httpGet: {path: /health, port: http, scheme: {{ ternary "HTTPS" "HTTP" (hasKey .Values.settings "tls-cert") }}}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: admin}
            periodSeconds: 10
            failureThreshold: 6
          {{- with $router.preStopSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ . }}}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "muster.confined" . | nindent 12 }}
          resources: {{- toYaml $router.resources | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/muster, readOnly: true}
            - {name: state, mountPath: /var/lib/muster}
            - {name: scratch, mountPath: /tmp}
            {{- with $router.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}}
        - name: state
          {{- if $claims }}
          persistentVolumeClaim: {claimName: {{ $name }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: scratch
          emptyDir: {}
        {{- with $router.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      {{- range $key, $value := merge (pick $router "nodeSelector" "tolerations") (pick .Values "imagePullSecrets") }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- if $claims }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # The thread outlives the release.
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.store.size }}}
{{- end }}
