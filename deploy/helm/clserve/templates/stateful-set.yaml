{{- $mode := .Values.credentials.mode }}
{{- $secure := ne $mode "insecure" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "clserve.setName" . }}
  {{- include "clserve.labels" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  serviceName: {{ include "clserve.name" . }}
  # No server waits for another to start. An update still replaces one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "clserve.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "clserve.selector" . | nindent 8 }}
      annotations:
        # The server reads credentials when it starts.
        checksum/credentials: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum }}
    spec:
      automountServiceAccountToken: false
      # They would add variables named CLSERVE_*.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- if $secure }}
      # The probes reach their own pod by the certificate's name.
      hostAliases:
        - {ip: 127.0.0.1, hostnames: [{{ include "clserve.serverName" . | quote }}]}
      {{- end }}
      containers:
        - name: clserved
          image: {{ required "image.repository is empty; set it to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          args:
            - {{ printf "--devices=%s" (required "devices is empty; set it to a selector such as gpu" .Values.devices) | quote }}
            - --max-connection-age={{ .Values.maxConnectionAgeSeconds }}
            - --drain-timeout={{ .Values.drainSeconds }}
            {{- if $secure }}
            - --tls-cert=/etc/clserve/credentials/tls.crt
            - --tls-key=/etc/clserve/credentials/tls.key
            {{- end }}
            {{- if eq $mode "token" }}
            - --token-file=/etc/clserve/credentials/tokens
            {{- else if eq $mode "mutual" }}
            - --tls-client-ca=/etc/clserve/credentials/ca.crt
            {{- else }}
            - --insecure
            {{- end }}
            {{- if .Values.group.enabled }}
            # The name in full, since the probes' alias takes the short one.
            - --peers=dns:///{{ include "clserve.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.group.clusterDomain }}.:50051
            - --advertise=[$(POD_IP)]:50051
            {{- if $secure }}
            - --peer-ca=/etc/clserve/credentials/ca.crt
            - {{ printf "--peer-name=%s" (include "clserve.serverName" .) | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- $given := list }}
            {{- range .Values.extraEnv }}
            {{- $given = append $given .name }}
            - {{ toJson . }}
            {{- end }}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- if not (has "LD_LIBRARY_PATH" $given) }}
            # GKE mounts NVIDIA's driver here, and does not tell the loader.
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            {{- end }}
            {{- if $secure }}
            # For the probes, which run a program because Kubernetes' own gRPC probes have no TLS.
            - {name: CLSERVE_SERVER, value: "{{ include "clserve.serverName" . }}:50051"}
            - {name: CLSERVE_TLS_CA, value: /etc/clserve/credentials/ca.crt}
            {{- if eq $mode "mutual" }}
            - {name: CLSERVE_CLIENT_CERT, value: /etc/clserve/credentials/tls.crt}
            - {name: CLSERVE_CLIENT_KEY, value: /etc/clserve/credentials/tls.key}
            {{- end }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            exec: {command: [clserve, health, liveness]}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            exec: {command: [clserve, health]}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            exec: {command: [clserve, health, liveness]}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 3
          # Gives DNS time to drop the pod before it drains.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: indexes, mountPath: /var/lib/clserve}
            - {name: cache, mountPath: /var/cache/clserve}
            - {name: run, mountPath: /run/clserve}
            - {name: tmp, mountPath: /tmp}
            {{- if $secure }}
            - {name: credentials, mountPath: /etc/clserve/credentials, readOnly: true}
            {{- end }}
      volumes:
        - name: indexes
          persistentVolumeClaim:
            claimName: {{ .Values.indexes.existingClaim | default (include "clserve.name" .) }}
        - {name: cache, emptyDir: {}}
        - {name: run, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if $secure }}
        - name: credentials
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- range .Values.credentials.existingSecrets | default (list (include "clserve.name" .)) }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "clserve.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "runtimeClassName" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
