# Build the image and push it to your own registry, then set `image`. The pods start once there is a key:
#   kubectl create secret generic topslot --from-file=api-key=FILE
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: topslot-models }
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: topslot }
spec:
  selector:
    matchLabels: { app: topslot }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: topslot }
    spec:
      enableServiceLinks: false  # a Service named topslot would otherwise set TOPSLOT_PORT
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      containers:
        - name: topslot
          image: localhost/topslot:serving
          env:
            - { name: TOPSLOT_DRAIN_SECONDS, value: "10" }  # endpoints take a while to drop a pod
            - name: TOPSLOT_API_KEY
              valueFrom:
                secretKeyRef: { name: topslot, key: api-key }
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { cpu: "2", memory: 2Gi }  # one worker for each core of the limit
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 3
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: topslot-models }
---
apiVersion: v1
kind: Service
metadata: { name: topslot }
spec:
  selector: { app: topslot }
  ports:
    - { port: 80, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: { name: topslot }
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: topslot }
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 50 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: topslot }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: topslot }
