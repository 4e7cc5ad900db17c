{{- $credentials := .Values.credentials }}
{{- if not (has $credentials.mode (list "token" "mutual" "insecure")) }}
{{- fail (printf "credentials.mode is %q; it may be token, mutual or insecure" $credentials.mode) }}
{{- end }}
{{- if and (ne $credentials.mode "insecure") (not $credentials.existingSecrets) }}
{{- $missing := "credentials.%s is empty; set it, or credentials.existingSecrets, or credentials.mode=insecure" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "clserve.metadata" . | nindent 2 }}
data:
  tls.crt: {{ required (printf $missing "cert") $credentials.cert | b64enc }}
  tls.key: {{ required (printf $missing "key") $credentials.key | b64enc }}
  ca.crt: {{ required (printf $missing "ca") $credentials.ca | b64enc }}
  {{- if eq $credentials.mode "token" }}
  tokens: {{ required (printf $missing "tokens") $credentials.tokens | b64enc }}
  {{- end }}
{{- end }}
