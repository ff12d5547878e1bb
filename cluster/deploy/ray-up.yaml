# A cluster on AWS: a GPU head for the learner, and CPU workers that come and go with the demand for actors.
# A run starts its own Redis from the image, behind a generated password.
#
# Push the two images of docker/, and put your registry in place of REGISTRY. Then:
#   ray get-auth-token --generate
#   ray up cluster/deploy/ray-up.yaml
#   ray dashboard cluster/deploy/ray-up.yaml      # a tunnel to 127.0.0.1:8265, for `ray job submit` too
cluster_name: mentee
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  container_name: mentee
  head_image: REGISTRY/mentee:cuda
  worker_image: REGISTRY/mentee:cpu
  run_options: [--ulimit nofile=65536:65536]

head_node_type: learner
available_node_types:
  learner:
    resources: {}
    node_config:
      InstanceType: g6.4xlarge
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}]
  emulators:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: c7i.4xlarge
      # A run replaces the actors of a node that is taken away.
      InstanceMarketOptions: {MarketType: spot}

# The images hold everything, and Ray's defaults would install a nightly Ray.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
