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
  podFailurePolicy:  # a wrong option (2) and "not promoted" (3) are final: another attempt would end the same way
    rules:
      - action: FailJob
        onExitCodes: { containerName: train, operator: In, values: [2, 3] }
  template:
    spec:
      subdomain: topslot-train
      restartPolicy: Never
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: train
          image: localhost/topslot:training
          # Without torchrun, which would turn every status but 0 into 1.
          args: [train, $(LOG), --config, /config/config.toml, --models, /models]
          env:
            - name: RANK
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" }
            - { name: WORLD_SIZE, value: "2" }  # the same as completions and parallelism
            - { name: MASTER_ADDR, value: topslot-train-0.topslot-train }
            - { name: MASTER_PORT, value: "29500" }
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
