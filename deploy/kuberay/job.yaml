# A cluster that lasts for one job. If the head is lost, the job starts again from its last checkpoint.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: oarlock-train
spec:
  entrypoint: >-
    oarlock train -m /data/deepfm/config.yaml -o runner.model_save_path=/data/models
    --workers 4 --min-workers 2 --threads 8 --resume
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # Its cores are for the driver.
      template:
        spec:
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: ray
              image: oarlock:cpu
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: oarlock-data}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true, fsGroup: 1000}
            containers:
              - name: ray
                image: oarlock:cpu
                resources:
                  limits: {cpu: "8", memory: 16Gi}
                volumeMounts:
                  - {name: data, mountPath: /data}
            volumes:
              - name: data
                persistentVolumeClaim: {claimName: oarlock-data}
