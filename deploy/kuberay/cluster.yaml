# A standing cluster, for `oarlock job submit`. It grows when a job asks for more workers than fit.
# The operator keeps the token in a Secret with the cluster's name.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: oarlock
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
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
      replicas: 2
      minReplicas: 0
      maxReplicas: 16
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
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: ray
              image: oarlock:gpu
              resources:
                limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: oarlock-data}
