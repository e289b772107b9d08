{{- $name := include "muster.name" . -}}
{{- $labels := include "muster.labels" (list . "router") -}}
{{- $engine := include "muster.deployment" . | quote -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  # Routing. Pods and ReplicaSets have generated names, which a Role cannot narrow.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $engine }}], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- if .Values.rbac.changes }}
  # scale: see that no autoscaler owns the count, mark the idle Pods, write the count.
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [{{ $engine }}], verbs: [patch]}
  # deploy and rollback: the canary, then the template. A drill's kill deletes too.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $engine }}], verbs: [patch]}
  # drill evict
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
