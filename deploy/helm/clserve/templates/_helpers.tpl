{{- define "clserve.name" -}}
{{- $name := ternary .Release.Name (printf "%s-clserve" .Release.Name) (contains "clserve" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "clserve.selector" -}}
app.kubernetes.io/name: clserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "clserve.labels" -}}
labels:
  {{- include "clserve.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "clserve.metadata" -}}
name: {{ include "clserve.name" . }}
{{ include "clserve.labels" . }}
{{- end -}}

{{/* Kubernetes makes a label of this name and a hash, which must fit 63 characters. */}}
{{- define "clserve.setName" -}}
{{- include "clserve.name" . | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "clserve.serverName" -}}
{{- .Values.credentials.serverName | default (printf "%s.%s.svc" (include "clserve.name" .) .Release.Namespace) -}}
{{- end -}}
