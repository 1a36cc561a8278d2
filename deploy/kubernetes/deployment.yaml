apiVersion: apps/v1
kind: Deployment
metadata: {name: muster, namespace: kube-system}
spec:
  replicas: 2
  selector: {matchLabels: {app.kubernetes.io/name: muster}}
  template:
    metadata: {labels: {app.kubernetes.io/name: muster}}
    spec:
      serviceAccountName: muster
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: muster}}
      containers:
        - name: muster
          image: muster:0.1.0  # Wherever you have pushed it.
          args: [kube, --listen, "0.0.0.0:7421"]
          ports: [{name: metrics, containerPort: 7421}]
          # It answers between slices of work, which listing a large cluster can make long.
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 10}
          resources: {requests: {cpu: 500m, memory: 256Mi}}
          volumeMounts: [{name: home, mountPath: /run/muster}]
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes: [{name: home, emptyDir: {}}]
