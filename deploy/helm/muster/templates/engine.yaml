{{- if .Values.engine.enabled -}}
{{- $name := include "muster.deployment" . -}}
{{- $labels := include "muster.labels" (list . "engine") -}}
{{- $engine := .Values.engine -}}
{{- /* The gate waits longer than the routers, which can still move a stream at their own timeout. */ -}}
{{- $drain := add (include "muster.drain" .) 5 -}}
{{- if not (contains "{port}" (join " " $engine.command)) -}}
{{- fail "engine.command must start the engine on 127.0.0.1:{port}; see values-vllm.yaml" -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not (kindIs "invalid" $engine.replicas) }}
  replicas: {{ $engine.replicas }}
  {{- end }}
  minReadySeconds: {{ $engine.minReadySeconds }}
  progressDeadlineSeconds: {{ add $engine.startSeconds $engine.minReadySeconds $drain $engine.stopSeconds }}
  strategy:
    rollingUpdate: {maxSurge: {{ $engine.maxSurge }}, maxUnavailable: {{ $engine.maxUnavailable }}}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- with $engine.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # Service links can set VLLM_PORT, which vLLM reads.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $drain $engine.stopSeconds 5 }}
      initContainers:
        - name: gate
          image: {{ include "muster.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [gate, install, /muster-gate/muster]
          securityContext: {{- include "muster.confined" . | nindent 12 }}
          volumeMounts:
            - {name: gate, mountPath: /muster-gate}
      containers:
        - name: engine
          image: {{ required "engine.image must name the engine's image; see values-vllm.yaml" $engine.image | quote }}
          command:
            - /muster-gate/muster
            - gate
            - --listen=0.0.0.0:{{ $engine.port }}
            - --drain-timeout={{ $drain }}s
            - --stop-grace={{ $engine.stopSeconds }}s
            - --
          args: {{- toStrings $engine.command | toYaml | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ $engine.port }}}
          startupProbe:
            httpGet: {path: {{ $engine.healthPath }}, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: {{ div (add $engine.startSeconds 1) 2 }}
          # A loaded engine answers late, so neither probe is quick to judge. The routers are.
          readinessProbe:
            httpGet: {path: {{ $engine.healthPath }}, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: {{ $engine.healthPath }}, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          # So that a deploy that fails can show the end of the log.
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $key, $value := pick $engine "env" "resources" "securityContext" }}
          {{- with $value }}
          {{ $key }}: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          volumeMounts:
            - {name: gate, mountPath: /muster-gate, readOnly: true}
            {{- with $engine.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: gate
          emptyDir: {}
        {{- with $engine.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- $placing := pick $engine "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- range $key, $value := merge $placing (dict "securityContext" $engine.podSecurityContext "imagePullSecrets" .Values.imagePullSecrets) }}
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
    # A canary is no part of the count that the budget protects.
    matchExpressions:
      - {key: muster/canary, operator: DoesNotExist}
{{- end }}
