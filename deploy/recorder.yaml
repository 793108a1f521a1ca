# The pod waits for the Secret kubetwin-access. docs/recording.md says how to make it.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: kubetwin, namespace: kubetwin}
spec:
  serviceName: kubetwin
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kubetwin}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubetwin}
    spec:
      serviceAccountName: kubetwin
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kubetwin
          image: kubetwin
          args:
            - record
            - --listen=0.0.0.0:7312
            - --tls-cert=/access/tls.crt
            - --tls-key=/access/tls.key
            - --read-token-file=/access/read-token
            - --log-format=json
          env:
            - {name: KUBETWIN_STORE, value: /data/store}
          ports:
            - {name: twin, containerPort: 7312}
          readinessProbe:
            httpGet: {path: /readyz, port: twin, scheme: HTTPS}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: access, mountPath: /access, readOnly: true}
      volumes:
        - name: access
          secret: {secretName: kubetwin-access, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 6Gi}
---
apiVersion: v1
kind: Service
metadata: {name: kubetwin, namespace: kubetwin}
spec:
  selector: {app.kubernetes.io/name: kubetwin}
  ports:
    - {name: twin, port: 7312, targetPort: twin}
