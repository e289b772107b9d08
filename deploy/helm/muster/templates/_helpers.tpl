{{- define "muster.name" -}}
{{- $name := ternary .Release.Name (printf "%s-muster" .Release.Name) (contains "muster" .Release.Name) -}}
{{- $name | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{- define "muster.deployment" -}}
{{- .Values.deployment | default (printf "%s-engine" (include "muster.name" .)) -}}
{{- end -}}

{{- define "muster.image" -}}
{{- printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote -}}
{{- end -}}

{{/* Takes (list . COMPONENT). There is no version among them: a new one would roll every engine. */}}
{{- define "muster.labels" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "muster.drain" -}}
{{- if lt (int .Values.drainTimeoutSeconds) 1 -}}
{{- fail "drainTimeoutSeconds must be a number of seconds, such as 120" -}}
{{- end -}}
{{- int .Values.drainTimeoutSeconds -}}
{{- end -}}

{{/* Not empty if the store is SQLite on a claim. */}}
{{- define "muster.claims" -}}
{{- if and .Values.store.persistent (not .Values.store.secret) }}yes{{ end -}}
{{- end -}}

{{- define "muster.confined" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* The router's muster.yaml. */}}
{{- define "muster.settings" -}}
{{- $instead := dict "drain-timeout" "drainTimeoutSeconds" "deployment" "deployment" "listen" "router.port" "admin" "router.adminPort" "store" "store.secret" -}}
{{- range $key, $value := $instead -}}
{{- if hasKey $.Values.settings $key -}}
{{- fail (printf "settings.%s is the chart's to set; give the value %s instead" $key $value) -}}
{{- end -}}
{{- end -}}
{{- $admin := printf "%s-admin" (include "muster.name" .) -}}
{{- $inNamespace := printf "%s.%s" $admin .Release.Namespace -}}
{{- $hosts := list $admin $inNamespace (printf "%s.svc" $inNamespace) (printf "%s.svc.cluster.local" $inNamespace) -}}
{{- $more := get .Values.settings "admin-host" | default list -}}
{{- $own := dict
      "deployment" (printf "%s/%s" .Release.Namespace (include "muster.deployment" .))
      "drain-timeout" (printf "%ss" (include "muster.drain" .))
      "admin-host" (concat $hosts (ternary (list $more) $more (kindIs "string" $more))) -}}
{{- /* The first key is made by `kubectl exec`, so the router must start without one. */ -}}
{{- $defaults := dict "require-key" true "start-timeout" (printf "%ds" (int .Values.engine.startSeconds)) -}}
{{- mergeOverwrite $defaults (deepCopy .Values.settings) $own | toYaml -}}
{{- end -}}
