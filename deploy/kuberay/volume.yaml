# Data, checkpoints and models, at /data in every pod. Name a storage class that allows many writers, such as NFS or EFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: oarlock-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 500Gi
