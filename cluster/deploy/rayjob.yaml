# One run on Kubernetes, under KubeRay 1.6 or later: a GPU group for the learner, autoscaling CPU workers, and Redis.
#
# Push the two images of docker/, and put your own names in place of REGISTRY and BUCKET. The head's pod needs the
# right to write to that bucket. Then:
#   openssl rand -hex 32 | tr -d '\n' | kubectl create secret generic mentee-redis --from-file=password=/dev/stdin
#   kubectl apply -f cluster/deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: mentee
spec:
  entrypoint: >-
    mentee train pong-gpu learner.device=cuda actors.count=auto replay.url=redis://mentee-redis:6379/0
    --run-dir s3://BUCKET/runs/pong
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    # KubeRay makes the token, and keeps it in a secret named after the cluster.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      # The head runs the driver, and no emulators.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: REGISTRY/mentee:cpu
              env:
                - name: MENTEE_REDIS_PASSWORD
                  valueFrom: {secretKeyRef: {name: mentee-redis, key: password}}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: learner
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: learner
                image: REGISTRY/mentee:cuda
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
      - groupName: emulators
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: emulators
                image: REGISTRY/mentee:cpu
                resources:
                  limits: {cpu: "8", memory: 8Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mentee-redis
spec:
  # Two at once would each hold a part of the run's data.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: mentee-redis}
  template:
    metadata:
      labels: {app: mentee-redis}
    spec:
      containers:
        - name: redis
          image: redis:7.2-alpine
          securityContext: {runAsUser: 999, allowPrivilegeEscalation: false}
          # Settings go through a pipe, where no process list shows the password. A run refills a Redis that restarts.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              requirepass "${PASSWORD:?}"
              save ""
              END
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: mentee-redis, key: password}}
          readinessProbe:
            tcpSocket: {port: 6379}
          resources:
            limits: {cpu: "1", memory: 16Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: mentee-redis
spec:
  type: ClusterIP
  selector: {app: mentee-redis}
  ports:
    - port: 6379
