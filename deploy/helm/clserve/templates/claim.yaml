{{- if not .Values.indexes.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "clserve.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.indexes.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.indexes.size }}
{{- end }}
