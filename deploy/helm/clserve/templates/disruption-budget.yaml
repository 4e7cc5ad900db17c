apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "clserve.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "clserve.selector" . | nindent 6 }}
