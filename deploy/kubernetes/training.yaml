# Two ranks. It needs a ConfigMap `topslot-config` with config.toml, and a Secret `topslot-s3` with AWS_* variables.
apiVersion: v1
kind: Service
metadata: { name: topslot-train }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { job-name: topslot-train }
---
apiVersion: batch/v1
kind: Job
metadata: { name: topslot-train }
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 4  # a new attempt resumes from the last checkpoint
  template:
    spec:
      subdomain: topslot-train
      restartPolicy: Never
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: train
          image: localhost/topslot:training
          command: [sh, -c]
          args:
            - >-
              exec torchrun --nnodes 2 --node-rank "$JOB_COMPLETION_INDEX" --master-addr topslot-train-0.topslot-train
              -m topslot train "$LOG" --config /config/config.toml --models /models
          env:
            - { name: LOG, value: "s3://your-bucket/clicks/" }
            - { name: OMP_NUM_THREADS, value: "4" }
            - { name: TMPDIR, value: /scratch }
          envFrom:
            - secretRef: { name: topslot-s3 }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { cpu: "4", memory: 8Gi }
          volumeMounts:
            - { name: models, mountPath: /models }
            - { name: config, mountPath: /config }
            - { name: scratch, mountPath: /scratch }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: topslot-models }
        - name: config
          configMap: { name: topslot-config }
        - name: scratch
          emptyDir: {}
