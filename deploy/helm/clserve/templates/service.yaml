# Headless: its name resolves to every ready pod, so clients balance over them and the pods find
# each other.
apiVersion: v1
kind: Service
metadata:
  {{- include "clserve.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "clserve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
