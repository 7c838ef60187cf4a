# For Ray's cluster launcher. Push the image to a registry and name it below, and then:
#   ray up deploy/aws.yaml            also sends your ~/.ray/auth_token to the cluster
#   ray dashboard deploy/aws.yaml     forwards the job API to 127.0.0.1:8265 over SSH
#   ray down deploy/aws.yaml
# To change a running cluster, use `ray up --no-restart`.
cluster_name: oarlock
max_workers: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a  # One zone: every step crosses the network.
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/oarlock:cpu
  container_name: oarlock
  run_options: ["--ulimit nofile=65536:65536", "--volume /data:/data"]

# Mount storage that all machines share at /data, such as an EFS file system.
initialization_commands: []
setup_commands: []
head_setup_commands: [pip install --user boto3]
worker_setup_commands: []

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # Its cores are for the driver.
    node_config:
      InstanceType: m7a.xlarge
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}]
  worker:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8}
    node_config:
      InstanceType: c7a.2xlarge
      InstanceMarketOptions: {MarketType: spot}  # With --min-workers, a job outlives the loss of one.

head_start_ray_commands:
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379
