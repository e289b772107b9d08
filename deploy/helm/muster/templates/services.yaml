{{- $name := include "muster.name" . -}}
{{- $labels := include "muster.labels" (list . "router") -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ .Values.router.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.router.port }}, targetPort: http}
---
# Apart, so that exposing inference does not expose this.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-admin
  labels: {{- $labels | nindent 4 }}
spec:
  # Status and metrics are wanted most while no engine serves.
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: admin, port: {{ .Values.router.adminPort }}, targetPort: admin}
