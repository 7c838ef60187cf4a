# One pod, which needs no operator. A restart goes on from the last checkpoint.
apiVersion: batch/v1
kind: Job
metadata:
  name: oarlock-train
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: OnFailure
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: oarlock
          image: oarlock:cpu
          command: [oarlock, train, -m, /data/deepfm/config.yaml, -o, runner.model_save_path=/data/models, --resume]
          resources:
            limits: {cpu: "8", memory: 16Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: oarlock-data}
